#include "cli/receipt_key.h"

#include "cli/api_client.h"

static int fetch(struct public_key *ret, struct error *err)
{
    AUTO_BUFFER struct buffer pem = {0};

    int r = api_fetch("/cloche/v1/receipt-key", &pem, err);
    if (r < 0)
        return r;
    return signing_parse_key(buffer_text(&pem) ?: "", "the server's answer", ret, err);
}

int receipt_key_find(bool creates, struct public_key *ret, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};

    if (remote_is_on())
        return fetch(ret, err);
    int r = home_open(&home, err);
    if (r < 0)
        return r;
    return signing_own_key(&home, creates, ret, err);
}
