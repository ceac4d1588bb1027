#include "policy/secret.h"

#include <ctype.h>

int secret_set_host(struct secret *secret, const char *text, struct error *err)
{
    struct rule *where = &secret->where;

    int r = rule_parse(where, text, err);
    if (r < 0)
        return r;
    if (where->kind == RULE_RANGE ? where->range.bits < 128 : !*where->host.name)
        return err_set(err, -EINVAL, "a secret is for one host, or for *.NAME");
    secret->plaintext = where->plain_scheme;
    return where->port_count ? 0 : rule_add_ports(where, "443", err);
}

int secret_check_value(const char *value, size_t len, struct error *err)
{
    if (len < SECRET_MIN_BYTES)
        return err_set(err, -ERANGE,
                       "it is too short to be masked in responses without altering ordinary data; "
                       "use a value of at least %d bytes",
                       SECRET_MIN_BYTES);
    return secret_check_text(value, len, err);
}

int secret_check_text(const char *value, size_t len, struct error *err)
{
    if (len > SECRET_MAX_BYTES)
        return err_set(err, -ERANGE, "it is too long; a value has at most %d bytes",
                       (int)SECRET_MAX_BYTES);
    for (size_t i = 0; i < len; i++) {
        if (iscntrl((uint8_t)value[i]))
            return err_set(err, -EINVAL,
                           "it holds a line break or another control character, which no header "
                           "can");
    }
    return 0;
}
