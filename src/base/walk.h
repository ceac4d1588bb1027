/* A directory walk that goes from descriptor to descriptor and never follows a symbolic link. */
#pragma once

#include "base/error.h"

#include <sys/stat.h>

#define WALK_MAX_DEPTH 128
#define WALK_SKIP 1 /* from a visitor: leave this directory's contents alone */

struct walk_entry {
    int dir_fd;
    const char *name; /* within dir_fd */
    const char *path; /* from the top of the walk */
    struct stat info;
    bool too_deep; /* a directory whose contents the walk cannot reach; entering it is an error */
};

typedef int (*walk_fn)(void *context, const struct walk_entry *entry, struct error *err);

/* Visits all beneath `dir_fd` in byte order of names, a directory before its contents. Paths
 * begin with `prefix`, which may be empty. */
int walk_tree(int dir_fd, const char *prefix, walk_fn visit, void *context, struct error *err);

/* As that would visit `path`, and all beneath it. Does nothing if it is not there. */
int walk_from(int dir_fd, const char *path, walk_fn visit, void *context, struct error *err);

/* Visits only the entries of `dir_fd` itself. */
int walk_dir(int dir_fd, walk_fn visit, void *context, struct error *err);

bool walk_is_mount_point(const struct walk_entry *entry);

/* Makes the folder, and all beneath it, last through a crash of the host. */
int sync_tree(int dir_fd, struct error *err);

/* Copies the folder `from` as hard links, and follows no symbolic link. */
int link_tree(const char *from, const char *to, struct error *err);

/* Removes `name` and all beneath it, stopping at a mount point. A missing name is no error. */
int remove_tree(int dir_fd, const char *name, struct error *err);
