/* The host's copy of all that differs from the inputs in one sandbox, in the state folder. The
 * patch and --out are made from it, and it outlives the sandbox. The guest is hostile. */
#pragma once

#include "run/baseline.h"
#include "run/order.h"

struct change {
    char *path;
    enum tree_kind kind; /* TREE_FILE, TREE_LINK, TREE_REMOVED or a notice */
    uint64_t number;     /* a file or link gets a new one whenever it differs */
    char *target;        /* of a link, which only the patch takes */
    uint64_t length, mtime_ns;
    uint32_t mode;
    bool is_ignored; /* so it is not for the patch */
    struct digest_hex sha256;
};

struct results_store {
    const struct run *run;
    int fd;
    char name[17];
    struct change *changes; /* in byte order of their paths */
    size_t count;
    uint64_t last_number;
    unsigned labels;    /* which cover all that is here */
    bool *has_differed; /* for each original, at any time */
};

/* Once the baseline has been read. Needs results_store_done() whatever it returns. */
int results_store_open(struct results_store *store, const struct run *run, struct error *err);
void results_store_done(struct results_store *store);

/* Brings it up to date. `flags` are more of enum get_flags. Returns 1, or 0 if the guest has
 * nothing new to say. After a failure it is as it was, and the next call needs GET_AFRESH. */
int results_store_update(struct results_store *store, struct sandbox *sandbox, uint32_t flags,
                         struct error *err);

/* For a sandbox that has just been given the inputs. */
int results_store_put_back(const struct results_store *store, struct sandbox *sandbox,
                           struct error *err);
/* Tells a sandbox whose files have been restored which of them were inputs. */
int results_store_remind(const struct results_store *store, struct sandbox *sandbox,
                         struct error *err);

const struct change *results_store_find(const struct results_store *store, const char *path);
/* Writes a file's contents. Returns -1 and sets errno on failure. */
int results_store_copy(const struct results_store *store, const struct change *change, int to);

/* Others keep files here too, each under a number that this has not given before. */
static inline uint64_t results_store_next_number(struct results_store *store)
{
    return ++store->last_number;
}
/* As open(). */
int results_store_file(const struct results_store *store, uint64_t number, int flags);
/* Does nothing for 0. */
void results_store_remove(const struct results_store *store, uint64_t number);
