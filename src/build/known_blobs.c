#include "build/known_blobs.h"

#include "base/io.h"
#include "base/walk.h"

/* Smaller ones often recur on top of other layers, where the hint would cost a second fetch. */
#define LEAST_BYTES (256 * KIB)

int known_blobs_open(const struct stage *stage, struct error *err)
{
    char path[PATH_MAX];

    int r = stage_cache_path(stage, "blobs", stage->history, path, err);
    if (r < 0)
        return r;
    int fd = -1;
    for (int tries = 3; fd < 0 && tries > 0; tries--) /* `gc` may be emptying the cache */
        fd = make_dirs(path, 0700) < 0 ? -1 : open_dir_at(AT_FDCWD, path);
    return fd < 0 ? err_sys(err, "open %s", path) : fd;
}

void known_blobs_add(int list_fd, int folder_fd, const char *name)
{
    struct stat info;

    if (fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0 &&
        (uint64_t)info.st_size >= LEAST_BYTES)
        create_file_at(list_fd, name, 0600, "", 0);
}

struct pretence {
    const char *folder;
    int count;
};

static int pretend(void *context, const struct walk_entry *entry, struct error *err)
{
    struct pretence *pretence = context;
    char path[PATH_MAX];

    if (pretence->count++ == 0 && make_dirs(pretence->folder, 0700) < 0)
        return err_sys(err, "create %s", pretence->folder);
    if (path_format(path, "%s/%s", pretence->folder, entry->name) < 0 ||
        create_file_at(AT_FDCWD, path, 0600, "", 0) < 0)
        return err_sys(err, "create a file in %s", pretence->folder);
    return 0;
}

int known_blobs_pretend(int list_fd, const char *folder, struct error *err)
{
    struct pretence pretence = {folder, 0};

    int r = walk_dir(list_fd, pretend, &pretence, err);
    return r < 0 ? r : pretence.count;
}

bool known_blobs_retract(int folder_fd, const char *name)
{
    struct stat info;

    return fstatat(folder_fd, name, &info, AT_SYMLINK_NOFOLLOW) == 0 && info.st_size == 0 &&
           unlinkat(folder_fd, name, 0) == 0;
}
