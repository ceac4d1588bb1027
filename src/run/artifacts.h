/* Writing a guest's files to the host. The guest is hostile, and so may be the output folder.
 *
 * Every file is created beneath one descriptor, through no symbolic link, with no execute bit, and
 * gets its name only when it is whole.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "wire/tree.h"

struct artifact {
    char *path;
    uint64_t size;
    struct digest_hex sha256; /* empty if it was omitted */
    /* NULL for a file that was written. Otherwise a word for programs and a clause for people. */
    const struct withheld {
        const char *reason;
        const char *explanation;
        bool is_loss; /* it is an ordinary file, which the user would have expected */
    } * withheld;
    uint64_t count;     /* how many entries this one stands for */
    bool is_executable; /* in the guest */
    char *target;       /* of a link, which is never written; or NULL */
};

struct artifacts {
    struct artifact *items;
    size_t count;
    size_t capacity;
};

struct artifact_limits {
    uint64_t files; /* bounds the notices and the new folders too */
    uint64_t bytes;
    unsigned labels;    /* each file is marked with these */
    bool with_removals; /* and links */
    bool omits_digests; /* of files that are written to a folder, since nobody will read them */
};

void artifacts_done(struct artifacts *artifacts);

/* Why a file is withheld, if `kind` is a notice; or NULL. */
const struct withheld *artifacts_notice(enum tree_kind kind);
/* Adds one that was withheld. */
int artifacts_add(struct artifacts *artifacts, const char *path, const struct withheld *withheld,
                  uint64_t count, struct error *err);

struct artifact_place {
    int dir_fd;
    const char *name;                /* points into the path */
    const struct withheld *withheld; /* why no file can go there, or NULL */
};

/* Opens the folder that the safe `path` belongs in. It creates those that are missing, as far as
 * `folders_left` allows. Needs artifact_place_done() whatever it returns. */
int artifacts_open_place(struct artifact_place *place, int out_fd, const char *path,
                         uint64_t *folders_left, struct error *err);
void artifact_place_done(struct artifact_place *place);

/* For a process that has no folder to write them in. */
struct artifact_sink {
    /* Takes the next bytes of the files, which come one after another, in the list's order. */
    int (*take)(void *context, const void *data, size_t len, struct error *err);
    void *context;
    uint64_t path_bytes; /* the most that all the paths may have, since the list is in memory */
};

int artifacts_receive_into(struct artifacts *artifacts, FILE *stream,
                           const struct artifact_sink *sink, const struct artifact_limits *limits,
                           struct error *err);

/* Reads a tree to its end. After a failure, `artifacts` still lists what was written. */
int artifacts_receive(struct artifacts *artifacts, FILE *stream, int out_fd,
                      const struct artifact_limits *limits, struct error *err);
