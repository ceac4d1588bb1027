#include "api/tokens.h"

#include "base/encoding.h"
#include "net/signed_request.h"
#include "state/signers.h"

#include <inttypes.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>

#define SIGNATURE_PREFIX "v1_"
#define EXPIRY_MAX_DIGITS 32

bool tokens_equal(const char *given, const char *expected)
{
    return *expected && strlen(given) == strlen(expected) &&
           memeql_sec(given, expected, strlen(expected));
}

/* A record stores one only if the sandbox was made private. Any other's is derived. */
struct traffic_token traffic_token_of(const struct record *record)
{
    struct traffic_token token;
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, "traffic token");
    digest_add_str(&digest, record->token);
    const struct digest_hex derived = digest_finish(&digest);
    snprintf(token.text, sizeof(token.text), "%.*s", TOKEN_DIGITS,
             *record->traffic_token ? record->traffic_token : derived.text);
    return token;
}

bool traffic_token_is_given(const struct record *record, const struct http_head *request)
{
    const char *given = http_get(request, TRAFFIC_TOKEN_HEADER);

    return given && tokens_equal(given, traffic_token_of(record).text);
}

bool traffic_token_is_needed(const struct record *record)
{
    const json_t *is_public = json_object_get(record->network, "allowPublicTraffic");

    if (*record->traffic_token)
        return true;
    return is_public ? json_is_false(is_public) : api.ports_are_private;
}

/* What is signed is PATH:OPERATION:USER:TOKEN, and then :EXPIRY if there is one. */
struct signature {
    struct sha256_ctx before_token;
    char after_token[EXPIRY_MAX_DIGITS + 2];
    uint8_t sum[SHA256_DIGEST_SIZE];
};

static bool read_sum(const char *text, uint8_t sum[SHA256_DIGEST_SIZE])
{
    AUTO_BUFFER struct buffer padded = {0};
    AUTO_BUFFER struct buffer bytes = {0};

    if (!str_starts(text, SIGNATURE_PREFIX))
        return false;
    buffer_printf(&padded, "%s=", text + strlen(SIGNATURE_PREFIX));
    if (!base64_take(&bytes, (char *)padded.data, padded.len) || bytes.len != SHA256_DIGEST_SIZE)
        return false;
    memcpy(sum, bytes.data, bytes.len);
    return true;
}

static bool read_signature(const struct http_head *request, struct signature *signature)
{
    AUTO_FREE char *sum = http_query(request->text, "signature");
    AUTO_FREE char *expiry = http_query(request->text, "signature_expiration");
    AUTO_FREE char *path = http_query(request->text, "path");
    AUTO_FREE char *user = http_query(request->text, "username");
    AUTO_BUFFER struct buffer text = {0};

    /* Authorization would name another user than the one signed for. */
    if (!sum || !http_path_is(request->text, "/files") || http_get(request, "Authorization") ||
        strlen(expiry ?: "") > EXPIRY_MAX_DIGITS || !read_sum(sum, signature->sum))
        return false;
    buffer_printf(&text, "%s:%s:%s:", path ?: "", request_only_reads(request) ? "read" : "write",
                  user ?: "");
    sha256_init(&signature->before_token);
    sha256_update(&signature->before_token, text.len, text.data);
    snprintf(signature->after_token, sizeof(signature->after_token), "%s%s", expiry ? ":" : "",
             expiry ?: "");
    return !text.failed;
}

static bool is_made_with(const void *context, const char *token)
{
    const struct signature *signature = context;
    struct sha256_ctx state = signature->before_token;
    uint8_t sum[SHA256_DIGEST_SIZE];

    sha256_update(&state, strlen(token), (const uint8_t *)token);
    sha256_update(&state, strlen(signature->after_token), (const uint8_t *)signature->after_token);
    sha256_digest(&state, sizeof(sum), sum);
    return *token && memeql_sec(sum, signature->sum, sizeof(sum));
}

void signed_url_put_download(struct buffer *out, const char *path, const char *token,
                             int64_t expiry_s)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_BUFFER struct buffer encoded = {0};
    uint8_t sum[SHA256_DIGEST_SIZE];
    struct sha256_ctx state;

    buffer_printf(&text, "%s:read::%s:%" PRId64, path, token, expiry_s);
    sha256_init(&state);
    sha256_update(&state, text.len, text.data);
    sha256_digest(&state, sizeof(sum), sum);
    base64_put(&encoded, sum, sizeof(sum));
    const char *signature = buffer_text(&encoded) ?: "";
    out->failed |= text.failed || encoded.failed;

    buffer_printf(out, "/files?path=");
    percent_put(out, path, strlen(path), "");
    buffer_printf(out, "&signature_expiration=%" PRId64 "&signature=" SIGNATURE_PREFIX, expiry_s);
    percent_put(out, signature, strcspn(signature, "="), "");
}

bool signed_url_check(const struct http_head *request, const char *token)
{
    struct signature signature;

    return read_signature(request, &signature) && is_made_with(&signature, token);
}

static bool is_token(const void *given, const char *token)
{
    return tokens_equal(given, token);
}

int signed_url_find_signer(const struct http_head *request, const char *token,
                           char id[ID_DIGITS + 1], struct error *err)
{
    struct signature signature;

    if (read_signature(request, &signature))
        return signers_find(is_made_with, &signature, id, err);
    if (token)
        return signers_find(is_token, token, id, err);
    return err_set(err, -ENOKEY, NO_ACCESS);
}
