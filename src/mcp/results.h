/* What one sandbox of `cloche mcp` starts with, and what comes out of it.
 *
 * A thread keeps --patch and --out current: after each call, and now and then for what runs in the
 * background. It makes its own calls on the sandbox's control socket, which is therefore its alone
 * unless it is paused. These functions are all for one thread, the sandbox's, and they block.
 */
#pragma once

#include "client/http_peer.h"
#include "mcp/mcp_log.h"
#include "run/run.h"

struct results;

/* `name` is "default", or what patch_name_is_valid() takes. `run` must outlive the result, which is
 * NULL if memory is short. */
struct results *results_new(const struct run *run, struct mcp_log *log, const char *name);
/* Before its sandbox is ended. */
void results_free(struct results *results);

/* Gives a new sandbox the inputs, which are the same each time, and begins to save its work. With
 * `keeps_work` it also gets all that was saved of the sandbox before it, which is what one that
 * replaces a lost one needs. Must be new or paused, and stays so after a failure. */
int results_start(struct results *results, struct sandbox *sandbox, bool keeps_work,
                  struct error *err);

/* Saves what is owed, if the sandbox lives, and then leaves it alone. This must come before a
 * snapshot, a rollback and sandbox_end(). It may be repeated. */
void results_pause(struct results *results);

enum results_return {
    RESULTS_SAME_SANDBOX, /* after a snapshot, or a rollback that failed */
    RESULTS_FROM_MEMORY,  /* after a rollback to a snapshot that has the memory */
    RESULTS_FROM_FILES,   /* or only the files */
};
void results_resume(struct results *results, struct sandbox *sandbox, enum results_return how);

/* After each call, whether it failed or not. If it may have changed files, this waits some seconds
 * for them to be saved. Appends a line for each thing that the model has not been told: what was
 * withheld, and a save that is late or has failed. */
void results_after_call(struct results *results, bool may_have_changed, struct buffer *notes);

/* Whether a replacement for a lost sandbox would get any files of its work. */
bool results_has_work(struct results *results);

/* Puts the file that `link` has open (files_open()) at `name` within this sandbox's part of --out,
 * whole, labelled and logged. It stays there whatever becomes of the original. Appends a line that
 * says where it is. */
int results_export(struct results *results, struct sandbox *sandbox, const char *name,
                   struct http_link *link, struct buffer *notes, struct error *err);

/* Saves for the last time and logs the results. It leaves them paused. The sandbox may have been
 * lost or never started. `report` gets what was withheld. */
int results_finish(struct results *results, struct run_report *report, struct error *err);

/* Appends, for the server's instructions, what becomes of the files. It begins with a space. */
void results_describe(const struct run *run, struct buffer *text);
