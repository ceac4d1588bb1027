#include "client/folders.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/walk.h"
#include "wire/tree.h"

static int open_path(const struct folder *folder, struct error *err)
{
    const char *from_root = folder->host + strspn(folder->host, "/");

    AUTO_CLOSE int root = open_dir_at(AT_FDCWD, "/");
    if (root < 0)
        return err_sys(err, "open /");
    int fd = open_beneath(root, *from_root ? from_root : ".", O_RDONLY | O_DIRECTORY);
    if (fd >= 0)
        return fd;
    if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        return err_sys(err, "open the folder %s, which is mounted on %s", folder->host,
                       folder->guest);
    return err_set(err, -ESTALE, "the folder %s, which is mounted on %s, %s; put it back",
                   folder->host, folder->guest,
                   errno == ELOOP ? "is now reached through a symbolic link" : "has gone");
}

int folder_open(const struct folder *folder, struct error *err)
{
    struct stat info;

    AUTO_CLOSE int fd = open_path(folder, err);
    if (fd < 0)
        return fd;
    if (fstat(fd, &info) < 0)
        return err_sys(err, "examine %s", folder->host);
    if (info.st_uid != folder->owner)
        return err_set(err, -ESTALE,
                       "the folder %s, which is mounted on %s, now belongs to another user; put "
                       "the first one back, or give this one to that one's owner",
                       folder->host, folder->guest);
    return take_fd(&fd);
}

/* The workload sees neither what is mounted beneath a folder, nor what we cannot enter. */
static bool is_hidden(const struct walk_entry *entry)
{
    if (faccessat(entry->dir_fd, entry->name, X_OK, AT_EACCESS | AT_SYMLINK_NOFOLLOW) < 0)
        return errno == EACCES || errno == ENOENT;
    return walk_is_mount_point(entry);
}

static int add_mark(void *labels, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    if (S_ISDIR(entry->info.st_mode))
        return is_hidden(entry) ? WALK_SKIP : 0;
    if (!S_ISREG(entry->info.st_mode))
        return 0;
    AUTO_CLOSE int fd = openat(entry->dir_fd, entry->name, TREE_OPEN_FLAGS | O_NOFOLLOW);
    *(unsigned *)labels |= fd < 0 ? 0 : labels_xattr_read(fd);
    return 0;
}

int folder_label(const struct folder *folder, int fd, bool with_marks, struct log *log,
                 unsigned *labels, struct error *err)
{
    unsigned own = folder->labels;

    int r = with_marks ? walk_tree(fd, "", add_mark, &own, err) : 0;
    if (r < 0)
        return r;
    *labels |= own;
    json_t *fields = json_pack("{s:o, s:o, s:o}", "path", json_text(folder->guest), "source",
                               json_text(folder->host), "labels", labels_to_json(own));
    r = log_add(log, "mount", own, fields, err);
    return log && log->is_own ? 0 : r;
}
