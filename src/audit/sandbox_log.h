/* The logs of long-lived sandboxes, by their ids.
 *
 *     logs/ID          a sandbox's own log, or a symbolic link to the log of its task
 *     live-logs/ID     a second name of an own log, until it has ended
 *
 * An own log has a task's format, but only records: nothing that it holds or lacks may change what
 * the sandbox can do. Its first entry is "sandbox", and a "lifecycle" entry with a "cause" ends it.
 * A rollback can bring an ended sandbox back, and its log then goes on.
 *
 * All of these work through the monitor of a process that has one. audit/recorder.h adds entries.
 */
#pragma once

#include "audit/log.h"
#include "base/paths.h"

#define SANDBOX_LOG_FOLDER "logs"
#define SANDBOX_LOG_LIVE_FOLDER "live-logs"
#define SANDBOX_LOG_OWNER_BYTES 64

struct sandbox_log_info {
    char id[LOG_SANDBOX_DIGITS + 1];
    char owner[SANDBOX_LOG_OWNER_BYTES];
    char
        task[LOG_ID_BYTES]; /* the whole task whose log it shares, or empty. If so, the rest is 0 */
    bool is_mcp, is_run;    /* either ends with its client, and has no record in state.db */
    bool has_ended;
    uint64_t size;
    int64_t changed_ms;
};

struct sandbox_log_list {
    struct sandbox_log_info *items; /* in no order */
    size_t count;
};

/* "sandbox", "mcp" or "run". */
const char *sandbox_log_kind(const struct sandbox_log_info *info);
/* For `cloche mcp`, whose monitor takes only the ids that are drawn here. */
int sandbox_log_draw_id(char id[LOG_SANDBOX_DIGITS + 1], struct error *err);

/* Makes an own log, whose first entry has the owner, the kind and `fields`, which it releases.
 * -EEXIST if there is one. An MCP sandbox's or a run's counts as abandoned once the descriptor in
 * `log` is closed. That can only read. Needs log_close() whatever it returns. */
int sandbox_log_create(struct log *log, const struct home *home,
                       const struct sandbox_log_info *info, unsigned labels, json_t *fields,
                       struct error *err);
/* Its second half, for a monitor. Returns that descriptor. `only` is the one owner allowed, or
 * NULL.
 */
int sandbox_log_store(const struct home *home, const char *id, struct cursor first_line,
                      const char *only, struct error *err);
/* Puts a copy from a cluster's store in the place of an ended log, or of none. It counts as ended.
 */
int sandbox_log_replace(const struct home *home, const char *id, struct cursor text,
                        struct error *err);
/* Lets a sandbox's id lead to the log of its task. */
int sandbox_log_link(const struct home *home, const char *id, const char *task, struct error *err);
/* Only an ended log can be swept. */
int sandbox_log_set_ended(const struct home *home, const char *id, bool has_ended,
                          struct error *err);

/* Opens its own log, or its task's, where its entries are those with its id as "sandbox". -ENOENT
 * unless it is `owner`'s. `owner` and `ret_info` may be NULL. */
int sandbox_log_open(struct log *log, const struct home *home, const char *id, const char *owner,
                     struct sandbox_log_info *ret_info, struct error *err);

struct sandbox_log_filter {
    const char *owner; /* or NULL */
    bool only_live;    /* own logs that have not ended, which is much the quickest */
    int64_t since_ms;  /* own logs that have changed since then, unless it is 0 */
};

int sandbox_log_list(const struct home *home, const struct sandbox_log_filter *filter,
                     struct sandbox_log_list *list, struct error *err);
void sandbox_log_list_done(struct sandbox_log_list *list);
