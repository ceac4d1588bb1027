#include "egress/sigv4.h"

#include "base/encoding.h"

#include <ctype.h>
#include <nettle/hmac.h>
#include <strings.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
#define MAX_PARTS 512 /* parameters of a query, or signed headers */

bool sigv4_parse(const char *authorization, struct sigv4_scope *ret)
{
    return sscanf(authorization,
                  ALGORITHM
                  " Credential=%128[^/]/%*8[0-9]/%63[A-Za-z0-9_-]/%63[a-z0-9-]/aws4_request, "
                  "SignedHeaders=%4095[a-z0-9;._-]",
                  ret->key_id, ret->region, ret->service, ret->headers) == 4;
}

static int compare_text(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Cuts `list` at each `separator`, and returns the number of parts, or SIZE_MAX if there are too
 * many. */
static size_t sorted_parts(struct buffer *list, const char *separator, char *parts[MAX_PARTS])
{
    char *rest = buffer_text(list);
    size_t count = 0;

    for (char *part; (part = strsep(&rest, separator));) {
        if (count == MAX_PARTS)
            return SIZE_MAX;
        if (*part)
            parts[count++] = part;
    }
    qsort(parts, count, sizeof(*parts), compare_text);
    return list->failed ? SIZE_MAX : count;
}

static void put_recoded(struct buffer *out, const char *text, size_t len, bool in_query)
{
    AUTO_BUFFER struct buffer plain = {0};

    percent_take(&plain, text, len, in_query);
    percent_put(out, plain.data, plain.len, in_query ? "" : "/");
    out->failed |= plain.failed;
}

static bool put_query(struct buffer *out, const char *query)
{
    AUTO_BUFFER struct buffer list = {0};
    char *pairs[MAX_PARTS];

    while (*query) {
        size_t len = strcspn(query, "&"), name_len = strcspn(query, "&="),
               skip = MIN(name_len + 1, len);
        put_recoded(&list, query, name_len, true);
        buffer_put(&list, " ", len > 0); /* for "=", so that a name sorts before its extensions */
        put_recoded(&list, query + skip, len - skip, true);
        buffer_put(&list, "&", 1);
        query += len + (query[len] == '&');
    }
    size_t count = sorted_parts(&list, "&", pairs);
    for (size_t i = 0; count != SIZE_MAX && i < count; i++) {
        *strchr(pairs[i], ' ') = '=';
        buffer_printf(out, "%s%s", i ? "&" : "", pairs[i]);
    }
    return count != SIZE_MAX;
}

static void put_header(struct buffer *out, const struct http_head *request, const char *name)
{
    bool first = true;

    buffer_printf(out, "%s:", name);
    EACH_HEADER (header, request) {
        if (strcasecmp(header->name, name) != 0)
            continue;
        buffer_put(out, ",", !first);
        first = false;
        for (const char *next = header->value; *next; next++)
            buffer_put(out, isblank(*next) ? " " : next, !isblank(*next) || !isblank(next[1]));
    }
    buffer_put(out, "\n", 1);
}

/* Those that the guest chose, and those that no signature may be without. */
static bool put_headers(struct buffer *out, struct buffer *names, const struct http_head *request,
                        const char *chosen)
{
    AUTO_BUFFER struct buffer list = {0};
    char *parts[MAX_PARTS];

    buffer_printf(&list, "%s;host;x-amz-date;x-amz-security-token", chosen);
    size_t count = sorted_parts(&list, ";", parts);
    for (size_t i = 0; count != SIZE_MAX && i < count; i++) {
        if (!http_get(request, parts[i]) || (i > 0 && str_equal(parts[i], parts[i - 1])))
            continue;
        put_header(out, request, parts[i]);
        buffer_printf(names, "%s%s", names->len ? ";" : "", parts[i]);
    }
    return count != SIZE_MAX && buffer_text(names);
}

static bool hash_request(const struct http_head *request, const struct sigv4_scope *scope,
                         const char *payload_hash, struct buffer *names,
                         struct digest_hex *ret_hash)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *path = request->text;
    size_t path_len = strcspn(path, "?");
    struct digest digest;

    buffer_printf(&text, "%s\n", request->method);
    if (str_starts(scope->service, "s3"))
        put_recoded(&text, path, path_len, false);
    else /* every other service wants it encoded twice */
        percent_put(&text, path, path_len, "/");
    buffer_put(&text, "\n", 1);
    bool whole = put_query(&text, path + path_len + (path[path_len] == '?'));
    buffer_put(&text, "\n", 1);
    if (!whole || !put_headers(&text, names, request, scope->headers))
        return false;
    buffer_printf(&text, "\n%s\n%s", (char *)names->data, payload_hash);

    digest_init(&digest);
    digest_add(&digest, text.data, text.len);
    *ret_hash = digest_finish(&digest);
    return !text.failed;
}

/* Replaces `key` with its HMAC of `text`. */
static void derive(struct buffer *key, const char *text)
{
    struct hmac_sha256_ctx state;

    if (!buffer_reserve(key, SHA256_DIGEST_SIZE))
        return;
    hmac_sha256_set_key(&state, key->len, key->data);
    hmac_sha256_update(&state, strlen(text), (const uint8_t *)text);
    hmac_sha256_digest(&state, SHA256_DIGEST_SIZE, key->data);
    key->len = SHA256_DIGEST_SIZE;
}

bool sigv4_sign(struct http_head *request, const struct sigv4_scope *scope,
                const struct sigv4_keys *keys, const char *payload_hash, time_t now)
{
    AUTO_BUFFER struct buffer names = {0};
    AUTO_BUFFER struct buffer key = {0};
    AUTO_BUFFER struct buffer header = {0};
    char moment[32], day[16], path[200], statement[400];
    struct digest_hex hash;
    struct tm parts;

    strftime(moment, sizeof(moment), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
    strftime(day, sizeof(day), "%Y%m%d", &parts);
    http_remove(request, "Authorization");
    http_remove(request, "X-Amz-Security-Token");
    if (!http_set(request, "X-Amz-Date", moment) ||
        (*keys->token && !http_add(request, "X-Amz-Security-Token", keys->token)) ||
        !hash_request(request, scope, payload_hash, &names, &hash))
        return false;

    snprintf(path, sizeof(path), "%s/%s/%s/aws4_request", day, scope->region, scope->service);
    snprintf(statement, sizeof(statement), ALGORITHM "\n%s\n%s\n%s", moment, path, hash.text);
    const char *const steps[] = {day, scope->region, scope->service, "aws4_request", statement};
    buffer_printf(&key, "AWS4%s", keys->secret);
    for (size_t i = 0; i < ARRAY_LEN(steps); i++)
        derive(&key, steps[i]);

    buffer_printf(&header, ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=", keys->id,
                  path, (char *)names.data);
    for (size_t i = 0; i < key.len; i++)
        buffer_printf(&header, "%02x", key.data[i]);
    return !key.failed && buffer_text(&header) &&
           http_add(request, "Authorization", (char *)header.data);
}
