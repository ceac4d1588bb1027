#include "egress/credentials.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/units.h"
#include "egress/foreign.h"
#include "egress/transform.h"

#include <strings.h>

#define BASIC "Basic "
#define PAYLOAD_HASH "X-Amz-Content-SHA256"
#define ALLOWED ((struct decision){.allowed = true})
#define OUT_OF_ROOM deny("the request is too large for its secrets to be put in")
/* A shorter key id is a test's or a small server's, and may well be a word in the data. */
#define MASKED_KEY_ID_BYTES 16

#define EACH_SECRET(linked, connection)                                               \
    for (const struct linked_secret *(linked) = (connection)->proxy->secrets.secrets; \
         (linked) && (linked) < (connection)->proxy->secrets.secrets +                \
                                    (connection)->proxy->secrets.secret_count;        \
         (linked)++)                                                                  \
        if (rule_matches_host(&(linked)->secret.where, &(connection)->target.host))

static struct transform transform_of(const struct connection *connection)
{
    struct transform transform;

    transform_find(&transform, &connection->proxy->secrets, &connection->target);
    return transform;
}

bool credentials_guard_host(const struct connection *connection)
{
    EACH_SECRET (linked, connection)
        return true;
    return transform_of(connection).has_credential;
}

static bool has_secret_for_port(const struct connection *connection)
{
    EACH_SECRET (linked, connection) {
        if (rule_matches_port(&linked->secret.where, connection->target.port))
            return true;
    }
    return false;
}

bool credentials_guard_port(const struct connection *connection)
{
    return has_secret_for_port(connection) || transform_of(connection).names_port;
}

bool credentials_set_headers(const struct connection *connection)
{
    return transform_of(connection).count > 0;
}

bool credentials_need_body(const struct http_head *request)
{
    struct sigv4_scope scope;

    return sigv4_parse(http_get(request, "Authorization") ?: "", &scope) &&
           !http_get(request, PAYLOAD_HASH);
}

static struct decision suggest(const struct connection *connection, const struct secret *secret,
                               struct decision denial)
{
    snprintf(denial.flag, sizeof(denial.flag), "--secret %.80s@%s%s", secret->name,
             connection->server.tls ? "" : "http://", target_format(&connection->target).text);
    return denial;
}

static struct decision check_use(const struct connection *connection, const struct secret *secret)
{
    if (!connection->server.tls && !secret->plaintext)
        return suggest(connection, secret,
                       deny("$%s does not travel in clear text; use https", secret->name));
    if ((uint64_t)MAX(clock_date_ms() - connection->proxy->secrets.created_ms, 0) >=
        secret->lifetime_ms)
        return deny("the placeholder in $%s has passed its \"lifetime\" of %s", secret->name,
                    format_duration(secret->lifetime_ms).text);
    return ALLOWED;
}

static bool put_replaced(struct buffer *out, const char *text, const char *old, const char *new)
{
    bool found = false;

    for (const char *at; out->len <= HTTP_MAX_HEAD_BYTES && (at = strstr(text, old));
         text = at + strlen(old)) {
        buffer_printf(out, "%.*s%s", (int)(at - text), text, new);
        found = true;
    }
    buffer_printf(out, "%s", text);
    return found;
}

/* Returns whether the placeholder was there. */
static bool substitute(struct buffer *out, const char *text, const char *placeholder,
                       const char *secret)
{
    AUTO_BUFFER struct buffer login = {0};
    AUTO_BUFFER struct buffer real = {0};

    if (strncasecmp(text, BASIC, strlen(BASIC)) != 0 ||
        !base64_take(&login, text + strlen(BASIC), strlen(text) - strlen(BASIC)) ||
        !buffer_text(&login))
        return put_replaced(out, text, placeholder, secret);
    bool found = put_replaced(&real, (char *)login.data, placeholder, secret);
    buffer_printf(out, BASIC);
    base64_put(out, real.data, real.len);
    out->failed |= real.failed;
    return found;
}

static struct decision inject(const struct connection *connection, struct http_head *request,
                              const struct secret *secret, const char *placeholder,
                              const char *real)
{
    size_t total = 0;

    EACH_HEADER (header, request) {
        AUTO_BUFFER struct buffer text = {0};
        if (strcasecmp(header->name, "Host") == 0 ||
            !substitute(&text, header->value, placeholder, real))
            continue;
        struct decision decision = check_use(connection, secret);
        if (!decision.allowed)
            return decision;
        total += text.len;
        if (!buffer_text(&text) || total > HTTP_MAX_HEAD_BYTES)
            return OUT_OF_ROOM;
        free(header->value);
        header->value = (char *)text.data;
        text.data = NULL;
    }
    return ALLOWED;
}

static struct decision sign(const struct connection *connection, struct http_head *request,
                            const struct buffer *body, const struct secret *secret,
                            const char *placeholder, const struct sigv4_keys *keys)
{
    const char *declared = http_get(request, PAYLOAD_HASH);
    struct sigv4_scope scope;
    struct digest digest;

    if (!sigv4_parse(http_get(request, "Authorization") ?: "", &scope) ||
        !str_equal(scope.key_id, placeholder))
        return ALLOWED;
    struct decision decision = check_use(connection, secret);
    if (!decision.allowed)
        return decision;
    if (declared && str_starts(declared, "STREAMING-AWS4"))
        return deny(
            "the proxy cannot sign a body chunk by chunk; turn off the client's payload signing");

    digest_init(&digest);
    if (body && body->len > 0)
        digest_add(&digest, body->data, body->len);
    struct digest_hex hash = digest_finish(&digest);
    return sigv4_sign(request, &scope, keys, declared ?: hash.text, time(NULL)) ? ALLOWED
                                                                                : OUT_OF_ROOM;
}

static struct decision refuse_foreign(const struct connection *connection,
                                      const struct http_head *request,
                                      const struct transform *transform)
{
    struct placeholder placeholders[POLICY_MAX_SECRETS];
    const struct secret *first = NULL;
    size_t count = 0;

    EACH_SECRET (linked, connection) {
        first = first ?: &linked->secret;
        placeholders[count++] = linked->placeholder;
    }
    if (!first && !transform->has_credential)
        return ALLOWED;
    bool is_for_port = has_secret_for_port(connection);
    const char *foreign = foreign_credential(request, placeholders, is_for_port ? count : 0);
    if (!foreign)
        return ALLOWED;
    if (!first && !connection->server.tls)
        return deny("this host takes only the credentials that its rules set, and those do not "
                    "travel in clear text; use https");
    if (!first)
        return deny("the request has credentials of its own, in %.60s; this host takes only those "
                    "that its rules set",
                    foreign);
    if (!is_for_port)
        return suggest(
            connection, first,
            deny("this host takes no credentials but $%s, and that on another port", first->name));
    return deny("the request has credentials of its own, in %.60s; this host takes only $%s",
                foreign, first->name);
}

/* It is masked even if this request does not use it: the server may show what an earlier one sent.
 */
static struct decision use_secret(struct connection *connection, struct http_head *request,
                                  const struct buffer *body, const struct linked_secret *linked,
                                  struct mask *mask)
{
    struct secrets_link *link = &connection->proxy->secrets;
    const struct secret *secret = &linked->secret;
    AUTO(secret_value_done)
    struct secret_value value =
        secrets_link_get(link, KEYRING_SECRET, (size_t)(linked - link->secrets), "");

    if (value.failure)
        return deny("$%s cannot be had: %s", secret->name, value.failure);
    if (!secret_value_hide(&value, mask) ||
        (strlen(value.keys.id) >= MASKED_KEY_ID_BYTES && !mask_add(mask, value.keys.id)))
        return OUT_OF_ROOM;
    if (!rule_matches_port(&secret->where, connection->target.port))
        return ALLOWED;
    if (secret->signs)
        return sign(connection, request, body, secret, linked->placeholder.text, &value.keys);
    return inject(connection, request, secret, linked->placeholder.text, value.keys.secret);
}

struct decision credentials_apply(struct connection *connection, struct http_head *request,
                                  const struct buffer *body, struct mask *mask,
                                  bool *ret_sent_secret)
{
    struct secrets_link *link = &connection->proxy->secrets;
    struct transform transform = transform_of(connection);
    bool transforms = connection->server.tls != NULL;

    *ret_sent_secret = transform.has_credential;
    if (transforms)
        transform_remove(&transform, link, request);
    struct decision decision = refuse_foreign(connection, request, &transform);
    if (decision.allowed && transforms)
        decision = transform_add(&transform, link, request);
    /* After that, so that it covers a value that was rotated in between. */
    if (decision.allowed && !transform_hide(&transform, link, mask))
        decision = deny("its rules' secrets cannot be had, or are too many to be masked");

    /* A signature comes last, since it covers the other headers. */
    for (int signing = 0; signing < 2; signing++) {
        EACH_SECRET (linked, connection) {
            *ret_sent_secret |= !linked->secret.signs;
            if (decision.allowed && linked->secret.signs == signing)
                decision = use_secret(connection, request, body, linked, mask);
        }
    }
    return decision;
}
