#include "egress/credentials.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/packet.h"
#include "base/units.h"
#include "egress/foreign.h"

#include <strings.h>

#define BASIC "Basic "
#define PAYLOAD_HASH "X-Amz-Content-SHA256"
#define ALLOWED ((struct decision){.allowed = true})
#define OUT_OF_ROOM deny("the request is too large for its secrets to be put in")
/* A shorter key id is a test's or a small server's, and may well be a word in the data. */
#define MASKED_KEY_ID_BYTES 16

#define EACH_SECRET(secret, connection)                                              \
    for (const struct secret *(secret) = (connection)->proxy->grant.policy->secrets; \
         (secret) < (connection)->proxy->grant.policy->secrets +                     \
                        (connection)->proxy->grant.policy->secret_count;             \
         (secret)++)                                                                 \
        if (rule_matches_host(&(secret)->where, &(connection)->target.host))

struct value {
    struct packet packet;
    struct sigv4_keys keys; /* `secret` alone, unless it signs */
};

static void value_done(struct value *value)
{
    packet_done(&value->packet);
}

bool credentials_guard_host(const struct connection *connection)
{
    EACH_SECRET (secret, connection)
        return true;
    return false;
}

bool credentials_guard_port(const struct connection *connection)
{
    EACH_SECRET (secret, connection) {
        if (rule_matches_port(&secret->where, connection->target.port))
            return true;
    }
    return false;
}

bool credentials_need_body(const struct http_head *request)
{
    struct sigv4_scope scope;

    return sigv4_parse(http_get(request, "Authorization") ?: "", &scope) &&
           !http_get(request, PAYLOAD_HASH);
}

static struct decision fetch(struct proxy *proxy, const struct secret *secret, struct value *value)
{
    struct cursor *answer = &value->packet.body;
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, (uint32_t)(secret - proxy->grant.policy->secrets));
    pthread_mutex_lock(&proxy->secrets_lock);
    bool answered = packet_send(proxy->secrets_fd, SECRETS_ASK, &body, NULL, 0) == 0 &&
                    packet_receive(proxy->secrets_fd, &value->packet) == 0;
    pthread_mutex_unlock(&proxy->secrets_lock);

    if (!answered || value->packet.type != SECRETS_VALUE)
        return deny("$%s cannot be had: %s", secret->name,
                    answered ? cursor_str(answer) : "cloche-secrets has stopped");
    value->keys.secret = cursor_str(answer);
    value->keys.id = cursor_str(answer);
    value->keys.token = cursor_str(answer);
    return ALLOWED;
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
    if (clock_ms() - connection->proxy->began_ms >= secret->lifetime_ms)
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

static bool hide(struct mask *mask, const struct secret *secret, const struct sigv4_keys *keys)
{
    if (!secret->signs)
        return mask_add(mask, keys->secret);
    return mask_add(mask, keys->token) &&
           (strlen(keys->id) < MASKED_KEY_ID_BYTES || mask_add(mask, keys->id));
}

struct decision credentials_apply(struct connection *connection, struct http_head *request,
                                  const struct buffer *body, struct mask *mask,
                                  bool *ret_sent_secret)
{
    struct proxy *proxy = connection->proxy;
    struct placeholder placeholders[POLICY_MAX_SECRETS] = {0};
    const struct secret *secrets[POLICY_MAX_SECRETS];
    size_t count = 0;

    *ret_sent_secret = false;
    EACH_SECRET (secret, connection) {
        placeholders[count] = placeholder_of(proxy->grant.policy, secret, proxy->seed);
        secrets[count++] = secret;
        *ret_sent_secret |= !secret->signs;
    }
    const char *foreign =
        foreign_credential(request, placeholders, credentials_guard_port(connection) ? count : 0);
    if (foreign && count > 0 && !credentials_guard_port(connection))
        return suggest(connection, secrets[0],
                       deny("this host takes no credentials but $%s, and that on another port",
                            secrets[0]->name));
    if (foreign)
        return deny("the request has credentials of its own, in %.60s; this host takes only $%s",
                    foreign, count ? secrets[0]->name : "");

    /* A signature comes last, since it covers the other headers. */
    for (int signing = 0; signing < 2; signing++) {
        for (size_t i = 0; i < count; i++) {
            AUTO(value_done) struct value value = {.keys = {"", "", ""}};
            const struct secret *secret = secrets[i];
            if (secret->signs != signing)
                continue;
            /* Even if this request does not use it: the server may show what an earlier one sent.
             */
            struct decision decision = fetch(proxy, secret, &value);
            if (decision.allowed && !hide(mask, secret, &value.keys))
                return OUT_OF_ROOM;
            if (decision.allowed && rule_matches_port(&secret->where, connection->target.port))
                decision = signing ? sign(connection, request, body, secret, placeholders[i].text,
                                          &value.keys)
                                   : inject(connection, request, secret, placeholders[i].text,
                                            value.keys.secret);
            if (!decision.allowed)
                return decision;
        }
    }
    return ALLOWED;
}
