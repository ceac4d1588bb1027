/* Puts entries into an image, which is the caller's root: no link can lead out of it.
 *
 * A file that is there may be shared with another image, and so is replaced and never changed.
 */
#pragma once

#include "base/error.h"
#include "wire/file_capabilities.h"
#include "wire/unpack.h"

#include <jansson.h>
#include <limits.h>
#include <sys/stat.h>

struct placer {
    struct unpack_budget *budget;
    uid_t uid; /* of the folders that have no entry of their own */
    gid_t gid;
    json_t *paid_files; /* a set of the inodes that this run has made, or has had copied */
};

struct place_file;

struct entry {
    const char *path;
    mode_t mode; /* with its type. Of devices, FIFOs and sockets nothing is made */
    int64_t uid, gid;
    struct timespec time;
    uint64_t size;
    const char *target; /* of a link */
    bool is_hard_link;
    /* A folder goes where a link of its name leads, and leaves one that is there as it is. */
    bool merges;
    /* Gives a file its data, with place_write(). What it leaves out of `size` is holes. */
    int (*fill)(void *context, struct place_file *file, struct error *err);
    void *context;
    struct file_capabilities capabilities;
};

int place_spend_bytes(const struct placer *placer, uint64_t bytes, struct error *err);
/* In order of their offsets. */
int place_write(struct place_file *file, uint64_t offset, const void *data, size_t len,
                struct error *err);

/* A `fill` whose context points to the descriptor of a file to copy. */
int place_fill_from_file(void *fd, struct place_file *file, struct error *err);

/* Returns the path with no link in it but its last part. Creates the folders above it. */
int place_resolve(const struct placer *placer, const char *path, char real[PATH_MAX],
                  struct error *err);
/* The same with no link at all, and creates that folder too. */
int place_folder(const struct placer *placer, const char *path, char real[PATH_MAX],
                 struct error *err);

/* `real` gets where it has gone. */
int place_entry(const struct placer *placer, const struct entry *entry, char real[PATH_MAX],
                struct error *err);
