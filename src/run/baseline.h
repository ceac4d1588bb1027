/* The inputs of `cloche mcp`, as they were when a sandbox first needed them.
 *
 * The deputy reads and logs them once, and their stream is kept in a file with no name. Each
 * sandbox starts from that, and each patch is against it, so what the user edits meanwhile is never
 * undone by a patch. Any thread may use it.
 */
#pragma once

#include "client/sandbox.h"
#include "run/deputy.h"
#include "wire/tree.h"

#include <pthread.h>

/* A file or a link. */
struct original {
    struct tree_record record; /* its strings are its own */
    uint64_t offset;           /* of a file's contents */
};

struct baseline {
    int fd;
    pthread_mutex_t lock;
    bool is_read; /* after which nothing here changes */
    uint64_t size;
    unsigned labels;
    struct original *originals; /* in byte order of their paths */
    size_t count;
};

#define BASELINE_NONE                               \
    {                                               \
        .fd = -1, .lock = PTHREAD_MUTEX_INITIALIZER \
    }

/* Before the process is confined. */
int baseline_open(struct baseline *baseline, const struct home *home, struct error *err);
void baseline_done(struct baseline *baseline);

/* Copies them into a sandbox, and reads them first if nobody has. */
int baseline_provide(struct baseline *baseline, const struct deputy *deputy,
                     struct sandbox *sandbox, struct error *err);

const struct original *baseline_find(const struct baseline *baseline, const char *path);
