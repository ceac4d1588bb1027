#include "template/checksum.h"

#include "base/io.h"
#include "base/walk.h"

#define SEAL "checksum-v1"

struct checksum {
    struct digest digest;
    const char *const *large_files;
};

static int add_file(void *context, const struct walk_entry *entry, struct error *err)
{
    struct checksum *sum = context;

    if (!S_ISREG(entry->info.st_mode))
        return err_set(err, -EINVAL, "%s is not a regular file", entry->name);
    if (str_equal(entry->name, SEAL))
        return 0;
    digest_add_str(&sum->digest, entry->name);
    digest_add_u64(&sum->digest, (uint64_t)entry->info.st_size);
    for (const char *const *large = sum->large_files; *large; large++) {
        if (str_equal(entry->name, *large))
            return 0;
    }
    if (digest_add_contents(&sum->digest, entry->dir_fd, entry->name) < 0)
        return err_sys(err, "read %s", entry->name);
    return 0;
}

int checksum_folder(int dir_fd, const char *const *large_files, struct digest_hex *ret,
                    struct error *err)
{
    struct checksum sum = {.large_files = large_files};

    digest_init(&sum.digest);
    int r =
        dir_fd < 0 ? err_sys(err, "open the saved state") : walk_dir(dir_fd, add_file, &sum, err);
    *ret = digest_finish(&sum.digest);
    return r;
}

int checksum_seal(int dir_fd, const char *const *large_files, struct error *err)
{
    struct digest_hex sum;

    int r = checksum_folder(dir_fd, large_files, &sum, err);
    if (r < 0)
        return r;
    /* Exclusively: a jailed runtime has written here, and may have left a link. */
    AUTO_CLOSE int fd = openat(dir_fd, SEAL, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 || write_all(fd, sum.text, strlen(sum.text)) < 0 ? err_sys(err, "write " SEAL)
                                                                   : 0;
}

int checksum_verify(int dir_fd, const char *const *large_files, struct error *err)
{
    struct digest_hex found, sealed = {0};

    int r = checksum_folder(dir_fd, large_files, &found, err);
    if (r < 0)
        return r;
    if (read_text_at(dir_fd, SEAL, sealed.text, sizeof(sealed.text)) < 0 && errno != ENOENT)
        return err_sys(err, "read " SEAL);
    return str_equal(found.text, sealed.text)
               ? 0
               : err_set(
                     err, -EBADMSG,
                     "its saved state is damaged; put the files back from a backup, or remove it");
}
