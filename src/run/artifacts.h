/* Writing a guest's files to the host. The guest is hostile, and so may be the output folder.
 *
 * Every file is created beneath one descriptor, through no symbolic link, with no execute bit, and
 * gets its name only when it is whole.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"

struct artifact {
    char *path;
    uint64_t size;
    struct digest_hex sha256;
    /* NULL for a file that was written. Otherwise a word for programs and a clause for people. */
    const struct withheld {
        const char *reason;
        const char *explanation;
        bool is_loss; /* it is an ordinary file, which the user would have expected */
    } * withheld;
    uint64_t count;     /* how many entries this one stands for */
    bool is_executable; /* in the guest */
};

struct artifacts {
    struct artifact *items;
    size_t count;
    size_t capacity;
};

struct artifact_limits {
    uint64_t files; /* bounds the notices and the new folders too */
    uint64_t bytes;
    unsigned labels; /* each file is marked with these */
    bool with_removals;
};

void artifacts_done(struct artifacts *artifacts);

/* Reads a tree to its end. After a failure, `artifacts` still lists what was written. */
int artifacts_receive(struct artifacts *artifacts, FILE *stream, int out_fd,
                      const struct artifact_limits *limits, struct error *err);
