#include "template/checksum.h"

#include "base/io.h"
#include "base/sparse.h"
#include "base/walk.h"

#include <inttypes.h>
#include <sys/xattr.h>
#define XXH_STATIC_LINKING_ONLY /* for a state on the stack */
#include <xxhash.h>

#define CHECKSUM_FILE "checksum-v2"
#define CHECKSUM_FILE_V1 "checksum-v1"
#define WAIVER_FILE "unchecked-v1"          /* has the host's BOOT_ID */
#define KNOWN_SUM "user.cloche.checksum-v1" /* an attribute: a struct known_sum */
#define BOOT_ID "/proc/sys/kernel/random/boot_id"

struct checksum {
    XXH3_state_t state;
    uint64_t next_offset;
};

static void add_number(struct checksum *sum, uint64_t number)
{
    XXH3_128bits_update(&sum->state, &(uint64_t){htole64(number)}, sizeof(number));
}

/* Zeros count by their place alone, so a copy with other holes has the same sum. */
static int add_blocks(void *context, uint64_t offset, const uint8_t *data, size_t len)
{
    struct checksum *sum = context;

    if (offset != sum->next_offset)
        add_number(sum, offset);
    XXH3_128bits_update(&sum->state, data, len);
    sum->next_offset = offset + len;
    return 0;
}

/* What a file's sum was, and for as long as which facts hold. */
struct known_sum {
    struct {
        char boot[64];
        uint64_t inode, size;
        struct timespec written;
    } facts;
    XXH128_canonical_t sum;
};

/* Many folders have this one file, so it is read only once after each change or boot. On a file
 * system without attributes it is read each time. */
static int add_shared_file(struct checksum *sum, int fd, const struct stat *info)
{
    struct known_sum now = {{{0}, info->st_ino, (uint64_t)info->st_size, info->st_mtim}, {{0}}};
    struct checksum own = {0};
    struct known_sum known;

    if (read_text_at(AT_FDCWD, BOOT_ID, now.facts.boot, sizeof(now.facts.boot)) < 0)
        return -1;
    if (fgetxattr(fd, KNOWN_SUM, &known, sizeof(known)) == sizeof(known) &&
        memcmp(&known.facts, &now.facts, sizeof(now.facts)) == 0) {
        now.sum = known.sum;
    } else {
        XXH3_128bits_reset(&own.state);
        if (sparse_visit(fd, add_blocks, &own) < 0)
            return -1;
        XXH128_canonicalFromHash(&now.sum, XXH3_128bits_digest(&own.state));
        fsetxattr(fd, KNOWN_SUM, &now, sizeof(now), 0);
    }
    XXH3_128bits_update(&sum->state, &now.sum, sizeof(now.sum));
    return 0;
}

static int add_file(void *context, const struct walk_entry *entry, struct error *err)
{
    struct checksum *sum = context;

    if (!S_ISREG(entry->info.st_mode))
        return err_set(err, -EINVAL, "%s is not a regular file", entry->name);
    if (str_equal(entry->name, CHECKSUM_FILE))
        return 0;
    XXH3_128bits_update(&sum->state, entry->name, strlen(entry->name) + 1);
    add_number(sum, (uint64_t)entry->info.st_size);
    sum->next_offset = 0;
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return err_sys(err, "open %s", entry->name);
    int r = str_equal(entry->name, HEAP_FILE) ? add_shared_file(sum, fd, &entry->info)
                                              : sparse_visit(fd, add_blocks, sum);
    return r < 0 ? err_sys(err, "read %s", entry->name) : 0;
}

int checksum_folder(int dir_fd, struct digest_hex *ret, struct error *err)
{
    struct checksum sum = {0};

    if (dir_fd < 0)
        return err_sys(err, "open the saved state");
    XXH3_128bits_reset(&sum.state);
    int r = walk_dir(dir_fd, add_file, &sum, err);
    XXH128_hash_t hash = XXH3_128bits_digest(&sum.state);
    snprintf(ret->text, sizeof(ret->text), "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return r;
}

/* Version 1 is SHA-256, and knows a guest's memory and disk by their sizes alone. */
static int add_file_v1(void *digest, const struct walk_entry *entry, struct error *err)
{
    const char *name = entry->name;

    if (!S_ISREG(entry->info.st_mode))
        return err_set(err, -EINVAL, "%s is not a regular file", name);
    if (str_equal(name, CHECKSUM_FILE_V1))
        return 0;
    digest_add_str(digest, name);
    digest_add_u64(digest, (uint64_t)entry->info.st_size);
    if (str_equal(name, "pages.img") || str_equal(name, "memory") || str_equal(name, "disk"))
        return 0;
    return digest_add_contents(digest, entry->dir_fd, name) < 0 ? err_sys(err, "read %s", name) : 0;
}

static int checksum_folder_v1(int dir_fd, struct digest_hex *ret, struct error *err)
{
    struct digest digest;

    digest_init(&digest);
    int r = walk_dir(dir_fd, add_file_v1, &digest, err);
    *ret = digest_finish(&digest);
    return r;
}

/* Exclusively: a jailed runtime has written here, and may have left a link. */
static int create_note(int dir_fd, const char *name, const char *text, struct error *err)
{
    AUTO_CLOSE int fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);

    if (fd < 0 || write_all(fd, text, strlen(text)) < 0)
        return err_sys(err, "write %s", name);
    return 0;
}

int checksum_write(int dir_fd, struct error *err)
{
    struct digest_hex sum;

    /* A running sandbox survives an upgrade, and its old keeper writes version 1 when it saves. */
    unlinkat(dir_fd, CHECKSUM_FILE_V1, 0);
    int r = checksum_folder(dir_fd, &sum, err);
    if (r < 0)
        return r;
    return create_note(dir_fd, CHECKSUM_FILE, sum.text, err);
}

int checksum_waive(int dir_fd, struct error *err)
{
    char boot[64];

    if (read_text_at(AT_FDCWD, BOOT_ID, boot, sizeof(boot)) < 0)
        return err_sys(err, "identify this boot of the host");
    return create_note(dir_fd, WAIVER_FILE, boot, err);
}

static int refuse_irregular(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    if (!S_ISREG(entry->info.st_mode))
        return err_set(err, -EINVAL, "%s is not a regular file", entry->name);
    return 0;
}

int checksum_is_due(int dir_fd, struct error *err)
{
    char boot[64], noted[sizeof(boot)];

    if (dir_fd < 0)
        return err_sys(err, "open the saved state");
    int r = walk_dir(dir_fd, refuse_irregular, NULL, err);
    if (r < 0)
        return r;
    return faccessat(dir_fd, CHECKSUM_FILE, F_OK, 0) == 0 ||
           read_text_at(dir_fd, WAIVER_FILE, noted, sizeof(noted)) < 0 ||
           read_text_at(AT_FDCWD, BOOT_ID, boot, sizeof(boot)) < 0 || !str_equal(noted, boot);
}

int checksum_verify(int dir_fd, struct error *err)
{
    bool is_v1 = faccessat(dir_fd, CHECKSUM_FILE_V1, F_OK, 0) == 0;
    const char *name = is_v1 ? CHECKSUM_FILE_V1 : CHECKSUM_FILE;
    struct digest_hex found, sealed = {0};

    int r = (is_v1 ? checksum_folder_v1 : checksum_folder)(dir_fd, &found, err);
    if (r < 0)
        return r;
    if (read_text_at(dir_fd, name, sealed.text, sizeof(sealed.text)) < 0 && errno != ENOENT)
        return err_sys(err, "read %s", name);
    if (!str_equal(found.text, sealed.text))
        return err_set(
            err, -EBADMSG,
            "its saved state is damaged; put the files back from a backup, or remove it");
    return 0;
}
