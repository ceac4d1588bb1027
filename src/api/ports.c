#include "api/ports.h"

#include "api/keys.h"
#include "base/digest.h"

static const json_t *setting(const json_t *record, const char *key)
{
    return json_object_get(json_object_get(record, "network"), key);
}

/* A record stores one only if the sandbox was made private. Any other's is derived. */
struct traffic_token ports_traffic_token(const json_t *record)
{
    struct traffic_token token;
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, "traffic token");
    digest_add_str(&digest, record_text(record, "token"));
    const struct digest_hex derived = digest_finish(&digest);
    snprintf(token.text, sizeof(token.text), "%.*s", TOKEN_DIGITS,
             json_get_text(record, "traffic_token", derived.text));
    return token;
}

bool ports_have_token(const json_t *record, const struct http_head *request)
{
    const char *given = http_get(request, TRAFFIC_TOKEN_HEADER);

    return given && tokens_equal(given, ports_traffic_token(record).text);
}

bool ports_are_private(const json_t *record)
{
    const json_t *is_public = setting(record, "allowPublicTraffic");

    return json_object_get(record, "traffic_token") ||
           (is_public ? json_is_false(is_public) : api.ports_are_private);
}

bool ports_hide_loopback(const json_t *record)
{
    return json_is_false(setting(record, "exposeLocalhostPorts"));
}
