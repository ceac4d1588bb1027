/* The files that `cloche mcp --patch FILE` keeps current: FILE, and one beside it for each named
 * sandbox. The deputy writes them, so that the confined process has no hold on their folder.
 *
 * Each is replaced whole, by a rename. One that this session did not write is never replaced: it is
 * first moved to FILE.1, or the next number that is free.
 */
#pragma once

#include "base/error.h"
#include "run/deputy.h"

#include <limits.h>
#include <sys/stat.h>

#define PATCH_NAME_MAX 40
#define PATCH_FILES_MAX 256
#define PATCH_STALE_SUFFIX ".stale"

struct patch_order {
    enum patch_action {
        PATCH_BEGIN,   /* an empty one, for a new sandbox; one that was there is moved aside */
        PATCH_REPLACE, /* with what is in the patch's `made_fd` */
        PATCH_OUTDATE, /* it could not be brought up to date, so it gets PATCH_STALE_SUFFIX */
    } action;
    unsigned labels;
    char sandbox[PATCH_NAME_MAX + 1]; /* "" for the default one */
};

struct patch_files {
    int dir_fd;
    const char *path;
    struct stat model; /* of a FILE that was there, whose owner and mode are kept; or zeros */
    struct patch_file {
        char sandbox[PATCH_NAME_MAX + 1];
        struct stat written;
    } * files;
    size_t count;
};

#define PATCH_FILES_NONE \
    {                    \
        .dir_fd = -1     \
    }

/* Changes nothing yet. */
int patch_files_open(struct patch_files *files, const char *path, struct error *err);
void patch_files_done(struct patch_files *files);

/* Whether a sandbox may have this name, which is part of a file's. */
bool patch_name_is_valid(const char *name);
/* changes.patch becomes changes@NAME.patch. */
int patch_files_path(char ret[PATH_MAX], const char *path, const char *sandbox);

/* For the confined process. */
int patch_files_ask(const struct deputy *deputy, const struct patch_order *order,
                    struct error *err);

/* The rest is for the deputy. This moves an earlier session's patches aside, and returns the number
 * that FILE got, or 0. */
int patch_files_clear(struct patch_files *files, struct error *err);
/* Reads one order from the pipe, and carries it out. */
int patch_files_serve(struct patch_files *files, int pipe_fd, int made_fd, struct error *err);
/* Gives a regular file that has anything in it the next free number, and returns that, or 0.
 * `shown` is its path, for people. */
int patch_files_move_aside(int dir_fd, const char *name, const char *shown, struct error *err);
