#include "unpack/tar.h"

#include "base/digest.h"
#include "base/io.h"
#include "base/walk.h"

#include <jansson.h>

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"
#define READ_BYTES (256 * KIB)
#define KEY_DIGITS 32

struct tar {
    const struct placer *placer;
    struct archive *archive;
    /* This layer's paths and their folders, which no whiteout of its own hides. By digest, so that
     * long names cannot make it large. */
    json_t *own;
};

static void tar_done(struct tar *tar)
{
    archive_read_free(tar->archive);
    json_decref(tar->own);
}

int tar_damaged(struct archive *archive, struct error *err)
{
    return err_set(err, -EBADMSG, "the archive is damaged: %s",
                   archive_error_string(archive) ?: "it ends early");
}

static bool is_own(const struct tar *tar, const char *path, size_t len)
{
    return json_object_getn(tar->own, digest_of(path, len).text, KEY_DIGITS) != NULL;
}

static int note_own(struct tar *tar, const char *path, struct error *err)
{
    for (size_t len = strlen(path); len > 0 && !is_own(tar, path, len);
         len = (size_t)((char *)memrchr(path, '/', len) - path)) {
        if (json_object_setn_new(tar->own, digest_of(path, len).text, KEY_DIGITS, json_true()) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}

struct hiding {
    const struct tar *tar;
    const char *folder;
};

static int hide_if_lower(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct hiding *hiding = context;
    char path[PATH_MAX];

    path_format(path, "%s/%s", hiding->folder, entry->path);
    if (is_own(hiding->tar, path, strlen(path)))
        return 0;
    int r = remove_tree(entry->dir_fd, entry->name, err);
    return r < 0 ? r : WALK_SKIP;
}

/* `folder` is "" for the root. */
static int hide_beneath(const struct tar *tar, const char *folder, struct error *err)
{
    AUTO_CLOSE int fd =
        open(*folder ? folder : "/", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    return fd < 0 ? 0 : walk_tree(fd, "", hide_if_lower, &(struct hiding){tar, folder}, err);
}

static int white_out(const struct tar *tar, const char *path, struct error *err)
{
    char real[PATH_MAX];

    int r = place_resolve(tar->placer, path, real, err);
    if (r < 0)
        return r;

    char *name = strrchr(real, '/') + 1;
    const char *hidden = name + strlen(WHITEOUT);

    if (str_equal(name, OPAQUE)) {
        name[-1] = '\0';
        return hide_beneath(tar, real, err);
    }
    if (strlen(hidden) <= 2 && strspn(hidden, ".") == strlen(hidden))
        return err_set(err, -EINVAL, "the whiteout %s names no file", real);
    memmove(name, hidden, strlen(hidden) + 1);
    if (is_own(tar, real, strlen(real)))
        return hide_beneath(tar, real, err);
    return remove_tree(AT_FDCWD, real, err);
}

static int fill(void *archive, struct place_file *file, struct error *err)
{
    const void *data;
    la_int64_t offset;
    size_t len;

    for (int status;
         (status = archive_read_data_block(archive, &data, &len, &offset)) != ARCHIVE_EOF;) {
        if (status < ARCHIVE_WARN)
            return tar_damaged(archive, err);
        int r = len > 0 ? place_write(file, (uint64_t)offset, data, len, err) : 0;
        if (r < 0)
            return r;
    }
    return 0;
}

int tar_capabilities(struct archive_entry *header, struct file_capabilities *ret, struct error *err)
{
    const char *name;
    const void *value;
    size_t len;

    *ret = (struct file_capabilities){0};
    archive_entry_xattr_reset(header);
    while (archive_entry_xattr_next(header, &name, &value, &len) == ARCHIVE_OK) {
        if (len > 0 && str_equal(name, FILE_CAPABILITIES_ATTRIBUTE) &&
            !file_capabilities_parse(cursor_over(value, len), ret))
            return err_set(err, -EBADMSG, "%.200s: its capabilities are damaged",
                           archive_entry_pathname(header));
    }
    return 0;
}

int tar_entry(struct archive *archive, struct archive_entry *header, struct entry *ret,
              struct error *err)
{
    const char *linked = archive_entry_hardlink(header);

    *ret = (struct entry){
        .path = archive_entry_pathname(header),
        .mode = archive_entry_mode(header),
        .uid = archive_entry_uid(header),
        .gid = archive_entry_gid(header),
        .time = {archive_entry_mtime(header), archive_entry_mtime_nsec(header)},
        .size = (uint64_t)archive_entry_size(header),
        .target = linked ?: archive_entry_symlink(header) ?: "",
        .is_hard_link = linked != NULL,
        .fill = fill,
        .context = archive,
    };
    if (!ret->path)
        return err_set(err, -EBADMSG, "the archive has an entry with no name");
    return tar_capabilities(header, &ret->capabilities, err);
}

static int apply_entry(struct tar *tar, struct archive_entry *header, struct error *err)
{
    char real[PATH_MAX];
    struct entry entry;

    int r = tar_entry(tar->archive, header, &entry, err);
    if (r < 0)
        return r;
    if (str_starts(basename(entry.path), WHITEOUT)) {
        r = white_out(tar, entry.path, err);
        return r < 0 ? err_wrap(err, r, "%.200s", entry.path) : 0;
    }
    r = place_entry(tar->placer, &entry, real, err);
    if (r < 0)
        return r;
    return note_own(tar, real, err);
}

int tar_apply(const struct placer *placer, int fd, struct error *err)
{
    AUTO(tar_done) struct tar tar = {placer, archive_read_new(), json_object()};
    struct archive_entry *header;

    /* No other format, and no filter that could take much memory or start a program. */
    if (!tar.archive || archive_read_support_format_tar(tar.archive) != ARCHIVE_OK ||
        archive_read_support_format_empty(tar.archive) != ARCHIVE_OK ||
        archive_read_support_filter_gzip(tar.archive) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(tar.archive) != ARCHIVE_OK)
        return err_set(err, -ENOTSUP, "this libarchive lacks tar, gzip or zstd");
    if (archive_read_open_fd(tar.archive, fd, READ_BYTES) != ARCHIVE_OK)
        return tar_damaged(tar.archive, err);
    /* It warns of a name that is not ASCII, and leaves its bytes as they are. */
    for (int status; (status = archive_read_next_header(tar.archive, &header)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return tar_damaged(tar.archive, err);
        int r = apply_entry(&tar, header, err);
        if (r < 0)
            return r;
    }
    return 0;
}
