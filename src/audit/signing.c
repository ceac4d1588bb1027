#include "audit/signing.h"

#include "base/encoding.h"
#include "base/io.h"
#include "base/json.h"
#include "base/text.h"

#include <sys/random.h>

#define SIGNATURES_MAX 64 /* others may add theirs to a receipt */

/* By RFC 8410 each is a fixed header, and then the key. */
struct key_form {
    const char *name;
    const char *header;
    size_t header_len;
};
static const struct key_form
    private_form = {"PRIVATE KEY",
                    "\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20", 16},
    public_form = {"PUBLIC KEY", "\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00", 12};

static void put_pem(struct buffer *out, const struct key_form *form, const uint8_t *key)
{
    uint8_t der[2 * ED25519_KEY_SIZE];

    memcpy(der, form->header, form->header_len);
    memcpy(der + form->header_len, key, ED25519_KEY_SIZE);
    buffer_printf(out, "-----BEGIN %s-----\n", form->name);
    base64_put(out, der, form->header_len + ED25519_KEY_SIZE);
    buffer_printf(out, "\n-----END %s-----\n", form->name);
}

static bool take_pem(const char *text, const struct key_form *form, uint8_t *key)
{
    AUTO_BUFFER struct buffer der = {0};
    char begin[64];

    snprintf(begin, sizeof(begin), "-----BEGIN %s-----", form->name);
    text = strstr(text, begin);
    text = text ? text + strlen(begin) : "";
    if (!base64_take(&der, text, strcspn(text, "-")) ||
        der.len != form->header_len + ED25519_KEY_SIZE ||
        memcmp(der.data, form->header, form->header_len) != 0)
        return false;
    memcpy(key, der.data + form->header_len, ED25519_KEY_SIZE);
    return true;
}

void signing_put_key(struct buffer *out, const struct public_key *key)
{
    put_pem(out, &public_form, key->bytes);
}

struct digest_hex signing_key_id(const struct public_key *key)
{
    struct digest digest;

    digest_init(&digest);
    digest_add(&digest, public_form.header, public_form.header_len);
    digest_add(&digest, key->bytes, sizeof(key->bytes));
    return digest_finish(&digest);
}

static int create(const struct home *home, struct error *err)
{
    AUTO_CLOSE int fd = openat(home->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    AUTO_BUFFER struct buffer pem = {0};
    uint8_t secret[ED25519_KEY_SIZE];
    struct public_key key;

    if (fd < 0 || getrandom(secret, sizeof(secret), 0) != sizeof(secret))
        return err_sys(err, "create %s/" SIGNING_KEY_FILE, home->path);
    ed25519_sha512_public_key(key.bytes, secret);
    put_pem(&pem, &private_form, secret);
    signing_put_key(&pem, &key);
    if (pem.failed || write_all(fd, pem.data, pem.len) < 0 ||
        publish_once(fd, home->fd, SIGNING_KEY_FILE) < 0)
        return err_sys(err, "save %s/" SIGNING_KEY_FILE, home->path);
    return 0;
}

static int load(const struct home *home, bool creates, uint8_t *secret, struct public_key *key,
                struct error *err)
{
    char text[KIB];

    int r = creates && faccessat(home->fd, SIGNING_KEY_FILE, F_OK, AT_SYMLINK_NOFOLLOW) < 0
                ? create(home, err)
                : 0;
    if (r == 0 && read_text_at(home->fd, SIGNING_KEY_FILE, text, sizeof(text)) < 0)
        return err_sys(err, "read %s/" SIGNING_KEY_FILE, home->path);
    if (r == 0 &&
        !(take_pem(text, &private_form, secret) && take_pem(text, &public_form, key->bytes)))
        return err_set(err, -EINVAL,
                       "%s/" SIGNING_KEY_FILE
                       " is damaged; restore it, or move it away and another will be made",
                       home->path);
    return r;
}

int signing_own_key(const struct home *home, bool creates, struct public_key *ret,
                    struct error *err)
{
    uint8_t secret[ED25519_KEY_SIZE];

    return load(home, creates, secret, ret, err);
}

int signing_parse_key(const char *text, const char *name, struct public_key *ret, struct error *err)
{
    if (!take_pem(text, &public_form, ret->bytes))
        return err_set(err, -EINVAL,
                       "%s is not an Ed25519 public key in PEM; 'cloche key public' prints one",
                       name);
    return 0;
}

int signing_read_key(const char *path, struct public_key *ret, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};

    if (fd < 0 || read_all(fd, &text, 64 * KIB) < 0)
        return err_sys(err, "read the key %s", path);
    int r = text_decode(&text, path, err);
    if (r < 0)
        return r;
    return signing_parse_key((char *)text.data, path, ret, err);
}

/* DSSE's pre-authentication encoding. */
static void put_signed(struct buffer *out, const char *type, const void *payload, size_t len)
{
    buffer_printf(out, "DSSEv1 %zu %s %zu ", strlen(type), type, len);
    buffer_put(out, payload, len);
}

int signing_sign(const struct home *home, const char *type, const char *payload,
                 struct buffer *envelope, struct error *err)
{
    uint8_t secret[ED25519_KEY_SIZE], signature[ED25519_SIGNATURE_SIZE];
    AUTO_BUFFER struct buffer message = {0};
    struct public_key key;

    put_signed(&message, type, payload, strlen(payload));
    int r = message.failed ? err_set(err, -ENOMEM, "out of memory")
                           : load(home, true, secret, &key, err);
    if (r < 0)
        return r;
    ed25519_sha512_sign(key.bytes, secret, message.len, message.data, signature);

    /* With no white space, not even at the end, so that no byte of it can go unnoticed. Verifiers
     * each name a key in their own way, and skip a signature that has any other name but "". */
    buffer_printf(envelope, "{\"payloadType\":\"%s\",\"payload\":\"", type);
    base64_put(envelope, payload, strlen(payload));
    buffer_printf(envelope, "\",\"signatures\":[{\"keyid\":\"\",\"sig\":\"");
    base64_put(envelope, signature, sizeof(signature));
    buffer_printf(envelope, "\"}]}");
    return envelope->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

/* Nettle would skip white space. */
static bool take_exactly(struct buffer *out, const char *text)
{
    return base64_take(out, text, strlen(text)) && strlen(text) == 4 * howmany(out->len, 3);
}

/* The first release named the key. */
static bool is_signed_by(json_t *entry, const struct buffer *message, const struct public_key *key)
{
    AUTO_BUFFER struct buffer signature = {0};
    const char *key_id = "", *encoded;

    return json_unpack_ex(entry, NULL, JSON_STRICT, "{s?s, s:s}", "keyid", &key_id, "sig",
                          &encoded) == 0 &&
           (!*key_id || str_equal(key_id, signing_key_id(key).text)) &&
           take_exactly(&signature, encoded) && signature.len == ED25519_SIGNATURE_SIZE &&
           ed25519_sha512_verify(key->bytes, message->len, message->data, signature.data);
}

int signing_open(const struct buffer *envelope, const char *type, const struct public_key *key,
                 struct buffer *payload, struct error *err)
{
    json_auto_t *json =
        json_loadb((char *)envelope->data, envelope->len, JSON_REJECT_DUPLICATES, NULL);
    AUTO_BUFFER struct buffer message = {0};
    const char *its_type, *encoded;
    json_t *signatures;

    if (json_unpack_ex(json, NULL, JSON_STRICT, "{s:s, s:s, s:o}", "payloadType", &its_type,
                       "payload", &encoded, "signatures", &signatures) < 0 ||
        !str_equal(its_type, type) || !take_exactly(payload, encoded))
        return err_set(err, -EBADMSG,
                       "it is not a whole receipt: it has been cut short or changed");
    if (json_array_size(signatures) > SIGNATURES_MAX)
        return err_set(err, -EBADMSG, "it has more than %d signatures", SIGNATURES_MAX);
    put_signed(&message, type, payload->data, payload->len);
    if (message.failed)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < json_array_size(signatures); i++) {
        if (is_signed_by(json_array_get(signatures, i), &message, key))
            return 0;
    }
    return err_set(err, -EBADMSG,
                   "its signature does not match: it has been changed, or was signed with another "
                   "key, which --key must then give");
}
