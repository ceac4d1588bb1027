#include "export/receiver.h"

#include "base/text.h"

#define ANSWER_MAX_BYTES MIB
#define CALL_S 10
#define WAIT_MAX_S 30U
#define ASKED_WAIT_MAX_S 300U

static bool is_target(const char *text)
{
    for (; *text; text++) {
        if (*text <= ' ' || *text > '~' || *text == '#')
            return false;
    }
    return true;
}

static char *make_target(const char *given, const char *ending)
{
    size_t len = strcspn(given, "?"), kept = len, ending_len = strlen(ending);
    char *target;

    kept -= *ending && len > 0 && given[len - 1] == '/';
    if (kept >= ending_len && memcmp(given + kept - ending_len, ending, ending_len) == 0)
        ending = "";
    if (kept == 0 && !*ending)
        ending = "/";
    return asprintf(&target, "%.*s%s%s", (int)kept, given, ending, given + len) < 0 ? NULL : target;
}

int receiver_init(struct receiver *receiver, const char *option, const char *url,
                  const char *ending, struct error *err)
{
    if (!str_starts(url, "http://") && !str_starts(url, "https://"))
        return err_set(err, -EINVAL, "write a URL that begins with http:// or https://");
    const char *host = strchr(url, '/') + 2, *target = host + strcspn(host, "/?");
    if (memchr(host, '@', (size_t)(target - host)))
        return err_set(err, -EINVAL, "the URL cannot hold a user or a password");
    if (!is_target(target))
        return err_set(err, -EINVAL,
                       "the URL has a space, a line break, a # or a character that is not ASCII; "
                       "remove it, or write it as %%XX");
    AUTO_FREE char *origin = strndup(url, (size_t)(target - url));

    *receiver = (struct receiver){option, .request = {"POST", .text = make_target(target, ending)}};
    if (!origin || !receiver->request.text)
        return err_set(err, -ENOMEM, "out of memory");
    int r = endpoint_parse(origin, &receiver->server, err);
    if (r < 0)
        return r;
    if (receiver->server.is_secure) {
        r = tls_context(&(struct tls_files){0}, false, &receiver->server.tls, err);
        if (r < 0)
            return r;
    }
    if (!http_add(&receiver->request, "Content-Type", "application/json") ||
        !http_add(&receiver->request, "User-Agent", "cloche/" CLOCHE_VERSION))
        return err_set(err, -ENOMEM, "out of memory");
    return http_client_init(&receiver->client, &receiver->server, err);
}

/* The statuses after which OTLP has a client try again. */
static bool is_passing(unsigned status)
{
    return status == 429 || (status >= 502 && status <= 504);
}

enum delivery receiver_post(struct receiver *receiver, const struct buffer *body)
{
    AUTO_BUFFER struct buffer answer = {0};
    struct http_call call = {body, .total_s = CALL_S, .answer_max_bytes = ANSWER_MAX_BYTES,
                             .answer = &answer};
    struct error err;

    int r = http_client_call(&receiver->client, &receiver->request, &call, &err);
    if (r == 0 && call.status / 100 == 2) {
        if (receiver->failures > 0)
            say("%s: %s takes requests again", receiver->option, receiver->server.authority);
        receiver->failures = 0;
        return DELIVERY_DONE;
    }
    if (r == 0)
        err_record_set(&err, -EIO, "it answered with the status %u", call.status);
    if (receiver->failures == 0)
        say("%s: a request to %s failed: %s", receiver->option, receiver->server.authority,
            err.text);
    unsigned doubled_s = 1U << MIN(receiver->failures, 5U);
    receiver->wait_s = MAX(MIN(doubled_s, WAIT_MAX_S), MIN(call.retry_after_s, ASKED_WAIT_MAX_S));
    receiver->failures++;
    return (r < 0 && r != -EFBIG) || is_passing(call.status) ? DELIVERY_LATER : DELIVERY_REFUSED;
}
