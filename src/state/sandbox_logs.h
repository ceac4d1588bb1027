/* The server's part in sandboxes' logs: their beginning, their end, and their upkeep. A failure to
 * record is only reported, since it must not stop a sandbox. */
#pragma once

#include "audit/log_sweep.h"
#include "audit/sandbox_log.h"
#include "client/spec.h"
#include "state/record.h"

/* Before a sandbox without a task gets a session: opens its own log, which is made or taken up
 * again if need be. Returns whether it has one. */
bool sandbox_logs_provide(const struct record *record, const struct sandbox_spec *spec, bool is_new,
                          struct log *log);
/* Lets the id of a sandbox in a task lead to the task's log. */
void sandbox_logs_link(const struct record *record);

/* Before this node resumes or ends a sandbox: if that is in the store, fetches its log and makes it
 * live. This fails while the store is out of reach, since the chain would otherwise fork. */
int sandbox_logs_take(const struct record *record, struct error *err);
/* The sandbox is not this host's after all, so its log here is only a copy. */
void sandbox_logs_let_go(const struct record *record);

/* As sandbox_log_open(), for a reader. On a node this fetches the store's copy if that is the
 * latest, and is -EXDEV if another node runs the sandbox. Do not have its hold. */
int sandbox_logs_find(const char *id, const char *owner, struct log *log,
                      struct sandbox_log_info *ret_info, struct error *err);

/* Notes the sandbox's death, or has its keeper write the decisions that wait, as for a receipt. */
void sandbox_logs_settle(const char *id);

/* A thread's function, which takes the server's struct log_bounds. It sweeps, and ends the logs
 * whose sandboxes have gone unrecorded. */
void *sandbox_logs_keep_up(void *argument);
/* On a node, sends the ended logs that the store lacks, as the server stops. */
void sandbox_logs_finish(void);
