#include "guest/trust.h"

#include "base/encoding.h"
#include "base/io.h"
#include "guest/spawn.h"

#include <nettle/sha1.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define BUNDLE_STAND_IN ".certificates"
#define BUNDLE_MAX_BYTES (16 * MIB)
#define BUNDLE_SPARE_BYTES (32 * KIB) /* for finding its end, and for our certificate */
/* update-ca-certificates makes the bundle afresh, and then runs this. */
#define HOOK "/etc/ca-certificates/update.d/cloche"
#define HOOK_TEXT "#!/bin/sh\ncat " GUEST_AUTHORITY " >> " GUEST_CERTIFICATES "\n"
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

/* By appending, so that a program that is reading it never finds it empty. */
static int extend_bundle(const struct buffer *bundle, size_t old_len, const char *certificate,
                         struct error *err)
{
    if (create_file_at(AT_FDCWD, GUEST_AUTHORITY, 0644, certificate, strlen(certificate)) < 0)
        return err_sys(err, "write " GUEST_AUTHORITY);
    create_file_at(AT_FDCWD, HOOK, 0755, HOOK_TEXT, strlen(HOOK_TEXT)); /* if it has that folder */
    if (bundle->len == old_len)
        return 0;
    AUTO_CLOSE int fd = open(GUEST_CERTIFICATES, O_WRONLY | O_APPEND | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || write_all(fd, bundle->data + old_len, bundle->len - old_len) < 0)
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

/* Most of a file in one step. On gVisor, growing a buffer bit by bit is half of a claim. */
static void read_ahead(int fd, struct buffer *bundle)
{
    struct stat info;
    size_t len = fstat(fd, &info) < 0 ? 0 : MIN((size_t)info.st_size, BUNDLE_MAX_BYTES);
    uint8_t *room = buffer_reserve(bundle, len + BUNDLE_SPARE_BYTES);
    ssize_t n = room ? read(fd, room, len) : 0;

    bundle->len += (size_t)MAX(n, 0);
}

static int read_bundle(struct buffer *bundle, struct error *err)
{
    AUTO_CLOSE int fd = open(GUEST_CERTIFICATES, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd >= 0)
        read_ahead(fd, bundle);
    if (fd < 0 || read_all(fd, bundle, BUNDLE_MAX_BYTES) < 0 || !buffer_text(bundle))
        return err_sys(err, "read " GUEST_CERTIFICATES " (the template needs ca-certificates)");
    return 0;
}

int trust_install(const struct guest *guest, struct error *err)
{
    const char *certificate = guest->authority ?: "";
    AUTO_BUFFER struct buffer bundle = {0};

    if (!*certificate)
        return 0;
    int r = read_bundle(&bundle, err);
    if (r < 0)
        return r;
    size_t old_len = bundle.len;
    if (!memmem(bundle.data, bundle.len, certificate, strlen(certificate)))
        buffer_printf(&bundle, "%s%s", old_len && bundle.data[old_len - 1] != '\n' ? "\n" : "",
                      certificate);
    const char *text = buffer_text(&bundle);
    if (!text)
        return err_set(err, -ENOMEM, "out of memory");

    r = guest->limits.writable ? extend_bundle(&bundle, old_len, certificate, err)
                               : cover_bundle(guest, &bundle, err);
    if (r < 0 || !spawn_find_variable(guest->claim_env, GUEST_JAVA_OPTIONS))
        return r;
    return write_for_java(text, err);
}

int trust_withdraw(const struct guest *guest, struct error *err)
{
    static const char *const files[] = {HOOK, GUEST_AUTHORITY, GUEST_JAVA_CERTIFICATES};
    const char *certificate = guest->authority ?: "";
    size_t len = strlen(certificate);
    AUTO_BUFFER struct buffer bundle = {0};

    if (len == 0)
        return 0;
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        if (unlink(files[i]) < 0 && errno != ENOENT)
            return err_sys(err, "remove %s", files[i]);
    }
    int r = read_bundle(&bundle, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    for (uint8_t *at; (at = memmem(bundle.data, bundle.len, certificate, len)); bundle.len -= len)
        memmove(at, at + len, bundle.len - len - (size_t)(at - bundle.data));
    if (create_file_at(AT_FDCWD, GUEST_CERTIFICATES, 0644, bundle.data, bundle.len) < 0)
        return err_sys(err, "write " GUEST_CERTIFICATES);
    return 0;
}

struct trust_order trust_order_take(struct cursor *message)
{
    struct trust_order order = {.is_needed = cursor_u32(message) != 0};

    order.certificate = cursor_str(message);
    order.variables = cursor_list(message);
    order.placeholders = cursor_list(message);
    message->failed |= !order.variables || !order.placeholders;
    return order;
}

void trust_order_done(struct trust_order *order)
{
    free(order->variables);
    free(order->placeholders);
}

static bool template_sets(const struct guest *guest, const char *variable)
{
    char name[64];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(variable, "="), variable);
    return spawn_find_variable(guest->template_env, name) != NULL;
}

int trust_adopt(struct guest *guest, const struct trust_order *order, struct error *err)
{
    /* Variables that named a missing list would leave programs with no authority at all. */
    bool has_bundle = *order->certificate && access(GUEST_CERTIFICATES, R_OK) == 0;
    AUTO_BUFFER struct buffer list = {0};

    for (const char **variable = order->variables; has_bundle && *variable; variable++) {
        if (order->is_needed || !template_sets(guest, *variable))
            buffer_put(&list, variable, sizeof(*variable));
    }
    for (const char **variable = order->placeholders; *variable; variable++)
        buffer_put(&list, variable, sizeof(*variable));
    buffer_put(&list, &(const char *){NULL}, sizeof(const char *));
    if (list.failed)
        return err_set(err, -ENOMEM, "out of memory");
    /* Last, and as a whole: envd's other threads may be starting commands. */
    __atomic_store_n(&guest->authority, order->certificate, __ATOMIC_RELEASE);
    __atomic_store_n(&guest->claim_env, (const char **)(void *)list.data, __ATOMIC_RELEASE);
    list.data = NULL;
    return 0;
}
