#include "api/signed_urls.h"

#include "api/keys.h"
#include "state/record.h"
#include "base/encoding.h"
#include "http/link.h"

#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <pthread.h>

#define SIGNATURE_PREFIX "v1_"
#define EXPIRY_MAX_DIGITS 32

struct signer {
    char id[ID_DIGITS + 1];
    char token[TOKEN_DIGITS + 1];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct buffer signers; /* an array of those */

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
    buffer_printf(&text, "%s:%s:%s:", path ?: "",
                  str_equal(request->method, "GET") ? "read" : "write", user ?: "");
    sha256_init(&signature->before_token);
    sha256_update(&signature->before_token, text.len, text.data);
    snprintf(signature->after_token, sizeof(signature->after_token), "%s%s", expiry ? ":" : "",
             expiry ?: "");
    return !text.failed;
}

static bool is_made_with(const struct signature *signature, const char *token)
{
    struct sha256_ctx state = signature->before_token;
    uint8_t sum[SHA256_DIGEST_SIZE];

    sha256_update(&state, strlen(token), (const uint8_t *)token);
    sha256_update(&state, strlen(signature->after_token), (const uint8_t *)signature->after_token);
    sha256_digest(&state, sizeof(sum), sum);
    return *token && memeql_sec(sum, signature->sum, sizeof(sum));
}

bool signed_urls_check(const struct http_head *request, const char *token)
{
    struct signature signature;

    return read_signature(request, &signature) && is_made_with(&signature, token);
}

int signed_urls_find_signer(const struct http_head *request, const char *token,
                            char id[ID_DIGITS + 1], struct error *err)
{
    AUTO_BUFFER struct buffer copy = {0};
    struct signature signature;

    bool is_signed = read_signature(request, &signature);
    if (is_signed || token) {
        pthread_mutex_lock(&lock);
        buffer_put(&copy, signers.data, signers.len);
        pthread_mutex_unlock(&lock);
    }
    if (copy.failed)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t at = 0; at < copy.len; at += sizeof(struct signer)) {
        const struct signer *signer = (struct signer *)(copy.data + at);
        if (is_signed ? is_made_with(&signature, signer->token)
                      : tokens_equal(token, signer->token)) {
            memcpy(id, signer->id, sizeof(signer->id));
            return 0;
        }
    }
    return err_set(err, -ENOKEY, NO_ACCESS);
}

/* The caller has the lock. */
static struct signer *find(const char *id)
{
    for (size_t at = 0; at < signers.len; at += sizeof(struct signer)) {
        struct signer *signer = (struct signer *)(signers.data + at);
        if (str_equal(signer->id, id))
            return signer;
    }
    return NULL;
}

int signed_urls_add_signer(const json_t *record, struct error *err)
{
    struct signer signer = {0};

    snprintf(signer.id, sizeof(signer.id), "%s", record_text(record, "id"));
    snprintf(signer.token, sizeof(signer.token), "%s", record_text(record, "token"));
    pthread_mutex_lock(&lock);
    if (!find(signer.id))
        buffer_put(&signers, &signer, sizeof(signer));
    bool failed = signers.failed;
    signers.failed = false;
    pthread_mutex_unlock(&lock);
    return failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

void signed_urls_remove_signer(const char *id)
{
    pthread_mutex_lock(&lock);
    struct signer *signer = find(id);
    if (signer) {
        signers.len -= sizeof(*signer);
        memmove(signer, signers.data + signers.len, sizeof(*signer));
    }
    pthread_mutex_unlock(&lock);
}
