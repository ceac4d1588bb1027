/* The audit log of a task or of one sandbox: lines of ASCII JSON, each with the SHA-256 of the one
 * before. docs/receipts.md has the format. Any process may add to it, each through a log of its
 * own, under flock.
 *
 * Each entry also says what the whole task has taken in so far, so the last line is all that an
 * addition must read.
 */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/json.h"
#include "policy/labels.h"

#define LOG_VERSION 1
#define LOG_MAX_BYTES (32 * MIB)
#define LOG_OWN_MAX_BYTES (64 * MIB)
#define LOG_ID_BYTES 40
#define LOG_SANDBOX_DIGITS 20

/* Where a log ends. */
struct chain {
    uint64_t size;
    uint64_t entries;
    struct digest_hex head;
    unsigned labels;
};

struct log {
    int fd;
    bool is_stored;             /* it has a name, so losing that means that the task was removed */
    bool is_read_only;          /* so this process's monitor writes its entries */
    bool is_own;                /* a sandbox's, which only records; see audit/sandbox_log.h */
    bool is_remote;             /* a server on another host has it, so it takes only log_add() */
    char task[LOG_ID_BYTES];    /* for whom its entries speak; in an own log, the sandbox's id */
    char sandbox[LOG_ID_BYTES]; /* likewise; may be empty */
    struct chain chain;         /* as of the latest lock */
    unsigned locks;
};

#define AUTO_LOG(name) AUTO(log_close) struct log name = {.fd = -1}

/* Whether that is a sandbox's id, and so not a task's. */
bool log_is_sandbox_id(const char *id);

/* Takes `fd`, a stored log's, which nothing else has open in the same way. */
void log_adopt(struct log *log, int fd, const char *task, const char *sandbox);
/* `fd` stays the caller's. */
int log_open(struct log *log, int fd, const char *task, const char *sandbox, struct error *err);
void log_close(struct log *log);
/* Swaps its descriptor for one that can only read and lock. */
int log_give_up_writing(struct log *log, struct error *err);

/* For a decision that depends on what the log says. Locks nest, and one that fails is not held. */
int log_lock(struct log *log, struct error *err);
void log_unlock(struct log *log);
/* Only brings `chain` up to date. */
int log_refresh(struct log *log, struct error *err);

/* Releases `fields`, an object. `labels` join what the task holds. A NULL log takes anything.
 */
int log_add(struct log *log, const char *event, unsigned labels, json_t *fields, struct error *err);
/* Appends to `line` the entry that would begin a sandbox's own log. Releases `fields`. */
int log_make_first_line(const char *id, unsigned labels, json_t *fields, struct buffer *line,
                        struct error *err);
/* For a monitor: adds a line that its client has made, under the client's lock, at the log's `end`.
 * Refuses to overwrite an entry, and to begin a task. */
int log_append_foreign(const struct log *log, uint64_t end, const char *line, size_t len,
                       struct error *err);
/* Makes what has been added last through a crash of the host. */
int log_sync(const struct log *log, struct error *err);

/* All of it, as it is now. */
int log_text(struct log *log, struct buffer *text, struct error *err);
/* Appends to `entries` those of these events. The list ends with NULL. */
int log_find(struct log *log, const char *const *events, json_t *entries, struct error *err);
/* The same for the lines from the byte `*offset` on, which it then moves to the log's end. */
int log_find_from(struct log *log, uint64_t *offset, const char *const *events, json_t *entries,
                  struct error *err);

/* Checks every link of a log's first `most` entries, and appends them to `entries` unless that is
 * NULL. */
int log_verify(const struct buffer *text, uint64_t most, json_t *entries, struct chain *ret_chain,
               struct error *err);
/* The same, but each entry goes to `visit`, whose failure ends the walk. */
typedef int (*log_visit_fn)(void *context, json_t *entry, struct error *err);
int log_walk(const struct buffer *text, uint64_t most, log_visit_fn visit, void *context,
             struct chain *ret_chain, struct error *err);
