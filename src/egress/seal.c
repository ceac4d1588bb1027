#include "egress/seal.h"

#include "base/digest.h"
#include "base/encoding.h"
#include "base/io.h"
#include "wire/monitor_link.h"

#include <nettle/chacha-poly1305.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <sys/random.h>

#define VERSION "v1."
#define KEY_DIGITS 64
#define KEY_ID_DIGITS 8
#define SALT_BYTES 24
#define TAG_BYTES CHACHA_POLY1305_DIGEST_SIZE

struct key {
    char digits[KEY_DIGITS + 1];
    char prefix[sizeof(VERSION ".") + KEY_ID_DIGITS]; /* of its seals */
};

static void key_done(struct key *key)
{
    explicit_bzero(key, sizeof(*key));
}

static int create_key(const struct home *home, struct error *err)
{
    AUTO_CLOSE int fd = openat(home->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    AUTO(key_done) struct key key = {0};

    if (fd < 0 || random_hex(key.digits, sizeof(key.digits)) < 0)
        return err_sys(err, "create %s/" SEAL_KEY_FILE, home->path);
    key.digits[KEY_DIGITS] = '\n';
    if (write_all(fd, key.digits, sizeof(key.digits)) < 0 ||
        publish_once(fd, home->fd, SEAL_KEY_FILE) < 0)
        return err_sys(err, "save %s/" SEAL_KEY_FILE, home->path);
    return 0;
}

static int read_key(const struct home *home, struct key *key, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(home->fd, SEAL_KEY_FILE, O_RDONLY | O_NONBLOCK);
    char text[2 * KEY_DIGITS] = "";
    struct digest id;

    if (fd < 0 && errno == ENOENT)
        return err_set(err, -ENOKEY,
                       "this host has no %s/" SEAL_KEY_FILE
                       "; copy that file from the host that sealed it",
                       home->path);
    if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
        return err_sys(err, "read %s/" SEAL_KEY_FILE, home->path);
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    bool is_valid = digits == KEY_DIGITS && !text[digits + strspn(text + digits, " \t\r\n")];
    for (size_t i = 0; i < KEY_DIGITS; i++)
        key->digits[i] = (char)(text[i] | 0x20); /* lower case */
    explicit_bzero(text, sizeof(text));
    if (!is_valid)
        return err_set(err, -EINVAL,
                       "%s/" SEAL_KEY_FILE " must hold %d hexadecimal digits and nothing else, as "
                       "'openssl rand -hex 32' prints",
                       home->path, KEY_DIGITS);

    digest_init(&id);
    digest_add_str(&id, "the id of a sealing key");
    digest_add_str(&id, key->digits);
    snprintf(key->prefix, sizeof(key->prefix), VERSION "%.*s.", KEY_ID_DIGITS,
             digest_finish(&id).text);
    return 0;
}

/* Each seal has a cipher key of its own, so the nonce can be constant. */
static void begin(struct chacha_poly1305_ctx *cipher, const struct key *key, const char *purpose,
                  const char *binding, const uint8_t salt[SALT_BYTES])
{
    static const uint8_t nonce[CHACHA_POLY1305_NONCE_SIZE];
    uint8_t derived[CHACHA_POLY1305_KEY_SIZE];
    struct hmac_sha256_ctx mac;

    hmac_sha256_set_key(&mac, KEY_DIGITS, (const uint8_t *)key->digits);
    hmac_sha256_update(&mac, sizeof(VERSION), (const uint8_t *)VERSION);
    hmac_sha256_update(&mac, strlen(purpose) + 1, (const uint8_t *)purpose);
    hmac_sha256_update(&mac, strlen(binding) + 1, (const uint8_t *)binding);
    hmac_sha256_update(&mac, SALT_BYTES, salt);
    hmac_sha256_digest(&mac, sizeof(derived), derived);
    chacha_poly1305_set_key(cipher, derived);
    chacha_poly1305_set_nonce(cipher, nonce);
    explicit_bzero(derived, sizeof(derived));
    explicit_bzero(&mac, sizeof(mac));
}

int seal_make(const struct home *home, const char *purpose, const char *binding,
              const struct buffer *document, char **ret_text, struct error *err)
{
    AUTO(key_done) struct key key = {0};
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer text = {0};
    struct chacha_poly1305_ctx cipher;
    size_t size = SALT_BYTES + document->len + TAG_BYTES;

    if (document->len > SEAL_MAX_BYTES)
        return err_set(err, -E2BIG, "at most %d bytes can be sealed", (int)SEAL_MAX_BYTES);
    bool has_key = faccessat(home->fd, SEAL_KEY_FILE, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    int r = has_key ? 0 : create_key(home, err);
    if (r < 0)
        return r;
    r = read_key(home, &key, err);
    if (r < 0)
        return r;
    uint8_t *salt = buffer_reserve(&bytes, size);
    if (!salt || document->failed)
        return err_set(err, -ENOMEM, "out of memory");
    if (getrandom(salt, SALT_BYTES, 0) != SALT_BYTES)
        return err_sys(err, "draw a salt");

    begin(&cipher, &key, purpose, binding, salt);
    chacha_poly1305_encrypt(&cipher, document->len, salt + SALT_BYTES, document->data);
    chacha_poly1305_digest(&cipher, TAG_BYTES, salt + size - TAG_BYTES);
    buffer_printf(&text, "%s", key.prefix);
    base64_put(&text, salt, size);
    if (!buffer_text(&text))
        return err_set(err, -ENOMEM, "out of memory");
    *ret_text = (char *)text.data;
    text.data = NULL;
    return 0;
}

static int refuse(struct error *err)
{
    return err_set(err, -EBADMSG, "the seal is damaged, or was made for something else");
}

int seal_open(const struct home *home, const char *purpose, const char *binding, const char *text,
              struct buffer *document, struct error *err)
{
    AUTO(key_done) struct key key = {0};
    AUTO_BUFFER struct buffer bytes = {0};
    struct chacha_poly1305_ctx cipher;
    uint8_t tag[TAG_BYTES];

    if (!str_starts(text, VERSION))
        return err_set(err, -EBADMSG, "the seal is damaged, or was made by a later release");
    int r = read_key(home, &key, err);
    if (r < 0)
        return r;
    if (!str_starts(text, key.prefix))
        return err_set(err, -ENOKEY,
                       "it was sealed with another key than %s/" SEAL_KEY_FILE
                       "; give every node the same one",
                       home->path);
    text += strlen(key.prefix);
    if (strlen(text) > 2 * SEAL_MAX_BYTES || !base64_take(&bytes, text, strlen(text)) ||
        bytes.len < SALT_BYTES + TAG_BYTES)
        return refuse(err);

    size_t len = bytes.len - SALT_BYTES - TAG_BYTES;
    uint8_t *body = bytes.data + SALT_BYTES;
    begin(&cipher, &key, purpose, binding, bytes.data);
    chacha_poly1305_decrypt(&cipher, len, body, body);
    chacha_poly1305_digest(&cipher, sizeof(tag), tag);
    if (!memeql_sec(tag, body + len, sizeof(tag)))
        return refuse(err);
    buffer_put(document, body, len);
    return document->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int seal_value(const struct home *home, const char *owner, const char *value, char **ret_text,
               struct error *err)
{
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, value);
    if (!monitor_is_attached())
        return seal_make(home, SEAL_FOR_VALUE, owner, &body, ret_text, err);
    buffer_put_str(&body, owner);
    int r = monitor_ask(MONITOR_SEAL_VALUE, &body, &answer, err);
    if (r < 0)
        return r;
    *ret_text = strdup(cursor_str(&answer.body));
    return *ret_text ? 0 : err_set(err, -ENOMEM, "out of memory");
}
