#include "guest/agent/trust.h"

#include "base/encoding.h"
#include "base/io.h"
#include "guest/spawn.h"

#include <nettle/sha1.h>
#include <sys/mount.h>

#define BUNDLE_STAND_IN ".certificates"
#define BUNDLE_MAX_BYTES (16 * MIB)
#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"

/* Java reads no PEM. Every version reads its own key store, JKS, whose numbers are big-endian. */
#define JKS_MAGIC 0xfeedfeed
#define JKS_VERSION 2
#define JKS_TRUSTED_CERTIFICATE 2
/* Its checksum begins with the customary password in UTF-16, and a fixed phrase. */
#define JKS_CHECKSUM_PREFIX "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

static void put_number(struct buffer *out, uint64_t value, size_t bytes)
{
    uint64_t big_endian = htobe64(value);

    buffer_put(out, (uint8_t *)&big_endian + sizeof(big_endian) - bytes, bytes);
}

static void put_text(struct buffer *out, const char *text)
{
    put_number(out, strlen(text), 2);
    buffer_put(out, text, strlen(text));
}

static void put_entry(struct buffer *out, uint32_t index, const struct buffer *certificate)
{
    char alias[32];

    snprintf(alias, sizeof(alias), "authority-%u", index);
    put_number(out, JKS_TRUSTED_CERTIFICATE, 4);
    put_text(out, alias);
    put_number(out, 0, 8); /* when it was added */
    put_text(out, "X.509");
    put_number(out, certificate->len, 4);
    buffer_put(out, certificate->data, certificate->len);
}

/* Returns how many there are. */
static uint32_t put_entries(struct buffer *out, const char *bundle)
{
    uint32_t count = 0;

    for (const char *at = strstr(bundle, PEM_BEGIN); at; at = strstr(at, PEM_BEGIN)) {
        AUTO_BUFFER struct buffer certificate = {0};
        at += strlen(PEM_BEGIN);
        size_t len = strcspn(at, "-");
        if (str_starts(at + len, PEM_END) && base64_take(&certificate, at, len))
            put_entry(out, count++, &certificate);
    }
    return count;
}

static int write_for_java(const char *bundle, struct error *err)
{
    AUTO_BUFFER struct buffer entries = {0};
    AUTO_BUFFER struct buffer store = {0};
    uint8_t checksum[SHA1_DIGEST_SIZE];
    struct sha1_ctx sha1;

    put_number(&store, JKS_MAGIC, 4);
    put_number(&store, JKS_VERSION, 4);
    put_number(&store, put_entries(&entries, bundle), 4);
    buffer_put(&store, entries.data, entries.len);
    sha1_init(&sha1);
    sha1_update(&sha1, sizeof(JKS_CHECKSUM_PREFIX) - 1, (const uint8_t *)JKS_CHECKSUM_PREFIX);
    sha1_update(&sha1, store.len, store.data);
    sha1_digest(&sha1, sizeof(checksum), checksum);
    buffer_put(&store, checksum, sizeof(checksum));
    if (entries.failed || store.failed)
        return err_set(err, -ENOMEM, "out of memory");
    if (create_file_at(AT_FDCWD, GUEST_JAVA_CERTIFICATES, 0644, store.data, store.len) < 0)
        return err_sys(err, "write " GUEST_JAVA_CERTIFICATES);
    return 0;
}

static int write_bundle(const struct buffer *bundle, const char *certificate, struct error *err)
{
    /* Where update-ca-certificates will find it again, on a system that has that program. */
    create_file_at(AT_FDCWD, "/usr/local/share/ca-certificates/cloche.crt", 0644, certificate,
                   strlen(certificate));
    if (create_file_at(AT_FDCWD, GUEST_CERTIFICATES, 0644, bundle->data, bundle->len) < 0)
        return err_sys(err, "write " GUEST_CERTIFICATES);
    return 0;
}

static int cover_bundle(const struct guest *guest, const struct buffer *bundle, struct error *err)
{
    if (create_file_at(guest->own_files_fd, BUNDLE_STAND_IN, 0644, bundle->data, bundle->len) < 0 ||
        fchdir(guest->own_files_fd) < 0 ||
        mount(BUNDLE_STAND_IN, GUEST_CERTIFICATES, NULL, MS_BIND, NULL) < 0 ||
        chdir(GUEST_HOME) < 0)
        return err_sys(err, "cover " GUEST_CERTIFICATES);
    return 0;
}

int trust_authority(const struct guest *guest, const char *certificate, struct error *err)
{
    AUTO_CLOSE int fd = open(GUEST_CERTIFICATES, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    AUTO_BUFFER struct buffer bundle = {0};

    if (fd < 0 || read_all(fd, &bundle, BUNDLE_MAX_BYTES) < 0)
        return err_sys(err, "read " GUEST_CERTIFICATES " (the template needs ca-certificates)");
    buffer_printf(&bundle, "\n%s", certificate);
    const char *text = buffer_text(&bundle);
    if (!text)
        return err_set(err, -ENOMEM, "out of memory");

    int r = guest->limits.writable ? write_bundle(&bundle, certificate, err)
                                   : cover_bundle(guest, &bundle, err);
    if (r < 0 || !spawn_find_variable(guest->claim_env, GUEST_JAVA_OPTIONS))
        return r;
    return write_for_java(text, err);
}
