#include "unpack/restore.h"

#include "base/walk.h"
#include "jail/ids.h"
#include "unpack/tar.h"

#define READ_BYTES (256 * KIB)
#define MAX_ENTRIES 20000000 /* ten times as many as an image has by default */

/* The jail is what keeps an entry inside the folder. The last three only turn an attempt to leave
 * into an error, and make a name's length a true bound on its depth. */
#define EXTRACT_FLAGS                                                                              \
    (ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_XATTR | \
     ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS | ARCHIVE_EXTRACT_SECURE_NODOTDOT |                    \
     ARCHIVE_EXTRACT_SECURE_SYMLINKS)

/* The archive has the ids that its files had on the host. */
static la_int64_t id_in_jail(la_int64_t host_id)
{
    if (host_id < JAIL_FIRST_ID || host_id >= JAIL_FIRST_ID + JAIL_ID_COUNT)
        return UNPACK_HOST_ID;
    return host_id - JAIL_FIRST_ID;
}

static bool is_too_deep(const char *path)
{
    size_t depth = 0;

    for (const char *next = path; *next; next++)
        depth += *next == '/';
    return depth >= WALK_MAX_DEPTH || strlen(path) >= PATH_MAX;
}

/* Of all extended attributes only a program's capabilities stay, and they are for this jail's root.
 * An overlay would obey some of the others. */
static int limit_attributes(struct archive_entry *entry, struct error *err)
{
    AUTO_BUFFER struct buffer value = {0};
    struct file_capabilities capabilities;

    int r = tar_capabilities(entry, &capabilities, err);
    if (r < 0)
        return r;
    archive_entry_xattr_clear(entry);
    if (archive_entry_filetype(entry) != AE_IFREG || !file_capabilities_exist(&capabilities))
        return 0;
    file_capabilities_put(&value, &capabilities, 0);
    if (value.failed)
        return err_set(err, -ENOMEM, "out of memory");
    archive_entry_xattr_add_entry(entry, FILE_CAPABILITIES_ATTRIBUTE, value.data, value.len);
    return 0;
}

/* The device 0:0 is no device, but how a layer hides a file of a lower one. */
static bool is_of_known_type(struct archive_entry *entry)
{
    const mode_t type = archive_entry_filetype(entry);

    return type == AE_IFREG || type == AE_IFDIR || type == AE_IFLNK ||
           archive_entry_hardlink(entry) || (type == AE_IFCHR && archive_entry_rdev(entry) == 0);
}

static int restore_entry(struct archive *in, struct archive_entry *entry, struct archive *out,
                         struct error *err)
{
    const char *path = archive_entry_pathname(entry);

    if (!path)
        return err_set(err, -EBADMSG, "the archive has an entry with no name");
    if (is_too_deep(path))
        return err_set(err, -ENAMETOOLONG, "%.200s: its folders are nested too deeply", path);
    if (!is_of_known_type(entry))
        return err_set(err, -EBADMSG, "%.200s is not a file, a folder or a link", path);
    int r = limit_attributes(entry, err);
    if (r < 0)
        return r;

    archive_entry_set_uid(entry, id_in_jail(archive_entry_uid(entry)));
    archive_entry_set_gid(entry, id_in_jail(archive_entry_gid(entry)));
    if (archive_read_extract2(in, entry, out) == ARCHIVE_OK)
        return 0;
    int number = archive_errno(in);
    return err_set(err, -EIO, "%.200s: %s%s%s", path, archive_error_string(in) ?: "it is damaged",
                   number > 0 ? ": " : "", number > 0 ? strerror(number) : "");
}

static int restore_entries(struct archive *in, struct archive *out, struct error *err)
{
    struct archive_entry *entry;

    for (size_t count = 0; count < MAX_ENTRIES; count++) {
        int status = archive_read_next_header(in, &entry);
        if (status == ARCHIVE_EOF)
            return 0;
        /* It warns of a name that is not ASCII, and leaves its bytes as they are. */
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN)
            return tar_damaged(in, err);
        int r = restore_entry(in, entry, out, err);
        if (r < 0)
            return r;
    }
    return err_set(err, -EFBIG, "the archive has more than %d files", MAX_ENTRIES);
}

int restore_archive(int fd, struct error *err)
{
    AUTO_ARCHIVE struct archive *in = archive_read_new();
    AUTO_ARCHIVE struct archive *out = archive_write_disk_new();
    char rest[4 * KIB];

    if (!in || !out || archive_write_disk_set_options(out, EXTRACT_FLAGS) != ARCHIVE_OK ||
        archive_read_support_format_tar(in) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(in) != ARCHIVE_OK)
        return err_set(err, -ENOTSUP, "this libarchive lacks tar or zstd");
    if (archive_read_open_fd(in, fd, READ_BYTES) != ARCHIVE_OK)
        return tar_damaged(in, err);

    int r = restore_entries(in, out, err);
    if (r < 0)
        return r;
    /* This gives the folders their modes and times. */
    if (archive_write_close(out) != ARCHIVE_OK)
        return tar_damaged(out, err);
    /* Padding follows the last entry, and the host must be able to send it. */
    while (read(fd, rest, sizeof(rest)) > 0)
        continue;
    return 0;
}
