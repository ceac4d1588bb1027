#include "mcp/tool_use.h"

#include "base/clock.h"
#include "base/units.h"
#include "client/command_entries.h"
#include "client/remote_sandbox.h"
#include "client/secret_masks.h"

#include <poll.h>

#define NOTABLE_WAIT_MS 1000
#define LEAST_LEFT_MS 3000 /* with less, a call would most likely be stopped half done */

static void tell_timeout(struct tool_call *call)
{
    const struct run *run = &call->box->run;
    uint64_t had_ms = call->peer.deadline_ms - call->began_ms;
    bool waited = had_ms + NOTABLE_WAIT_MS < run->timeout_ms;

    buffer_printf(&call->reply.notes,
                  "[It was stopped after %s, %s. Do less at a time, or run it with start_command "
                  "and follow it with poll_command.%s]\n",
                  format_duration(waited ? had_ms : run->timeout_ms).text,
                  waited ? "all that was left after its wait for the sandbox"
                         : "the limit for one call",
                  policy_asks(&run->task->policy)
                      ? " If a request was waiting for an approval, ask the user to run "
                        "`cloche approvals`, and then send the same request again."
                      : "");
}

static void tell_loss(struct tool_call *call, enum ending ending)
{
    const struct mcp_sandbox *box = call->box;

    buffer_printf(&call->reply.notes,
                  "[The sandbox has died: it %s. Its variables and processes are lost, and so are "
                  "%s. The next call gets a new one%s.]\n",
                  ending_explain(ending),
                  results_has_work(box->results)
                      ? "its files, but for those that were saved for the user, which are put back"
                      : "its files",
                  box->snapshot_count ? ", or use rollback" : "");
}

static bool is_cancelled(const struct tool_call *call)
{
    return poll(&(struct pollfd){call->stop_fd, 0, 0}, 1, 0) > 0;
}

static int check_still_wanted(const struct tool_call *call, struct error *err)
{
    if (is_cancelled(call))
        return err_set(err, -ECANCELED, "the call was cancelled");
    if (call->began_ms + LEAST_LEFT_MS >= call->due_ms)
        return err_set(err, -ETIMEDOUT, TOOL_DID_NOT_RUN);
    return 0;
}

static void find_masks(struct tool_call *call)
{
    static const char *const logged[] = {"path", "command", "code"};
    const struct mcp_sandbox *box = call->box;
    json_auto_t *texts = json_array();

    call->masks = json_copy(box->log.masks);
    for (size_t i = 0; i < ARRAY_LEN(logged); i++)
        json_array_append(texts, json_object_get(call->arguments, logged[i]));
    if (box->run.remote ? box->run.remote->has_secrets : box->run.task->policy.secret_count > 0)
        secret_masks_add(call->masks, box->common->home, box->sandbox.name, texts);
}

static int reach_sandbox(struct tool_call *call, struct error *err)
{
    struct mcp_sandbox *box = call->box;

    __atomic_store_n(&call->is_starting, true, __ATOMIC_SEQ_CST);
    int r = mcp_sandbox_prepare(box, err);
    if (r < 0)
        return r;
    /* Cleared before the check, so that a call which is still starting once it has been cancelled,
     * or once it is due, is sure not to run. */
    __atomic_store_n(&call->is_starting, false, __ATOMIC_SEQ_CST);
    call->began_ms = clock_ms();
    r = check_still_wanted(call, err);
    if (r < 0) {
        __atomic_store_n(&call->is_starting, true, __ATOMIC_SEQ_CST);
        return r;
    }
    call->peer = http_peer_of_session(box->common->home, box->sandbox.name);
    call->peer.deadline_ms = MIN(call->began_ms + box->run.timeout_ms, call->due_ms);
    call->peer.patience_ms = -1;
    call->peer.stop_fd = call->stop_fd;
    find_masks(call);
    return 0;
}

static int check_and_run(const struct tool *tool, struct tool_call *call, struct error *err)
{
    int r = tools_check_arguments(tool, call->arguments, err);
    if (r < 0)
        return r;
    r = tool->traits & TOOL_NEEDS_NO_SANDBOX ? 0 : reach_sandbox(call, err);
    if (r < 0)
        return r;
    return tool->run(call, err);
}

static bool is_timeout(const struct tool_call *call, int code)
{
    return code == -ETIMEDOUT && call->peer.deadline_ms && clock_ms() >= call->peer.deadline_ms;
}

static json_t *describe_end(const struct tool_call *call, int code, bool is_lost)
{
    if (code == 0)
        return command_result_of_exit(&(struct exec_result){0});
    if (is_lost)
        return command_result_without_status("end");
    if (is_timeout(call, code))
        return command_result_without_status("timeout");
    if (is_cancelled(call))
        return command_result_without_status("interrupt");
    return command_result_without_status(code == -ECONNABORTED ? "unknown" : "refused");
}

json_t *tool_use(const struct tool *tool, struct tool_call *call)
{
    struct mcp_sandbox *box = call->box;
    struct buffer *notes = &call->reply.notes;
    enum ending ending = ENDING_CRASHED;
    struct error err;

    int r = check_and_run(tool, call, &err);
    bool is_lost = mcp_sandbox_is_lost(box, &ending);
    mcp_log_result(&box->log, &call->logged, describe_end(call, r, is_lost));
    json_decref(call->masks);
    if (is_lost)
        mcp_sandbox_bury(box, ending);
    call->reply.is_error |= r < 0 || is_lost;
    if (is_lost)
        tell_loss(call, ending);
    else if (is_timeout(call, r))
        tell_timeout(call);
    else if (r < 0 && !is_cancelled(call))
        buffer_printf(notes, "[Error: %s]\n", err.text);
    mcp_sandbox_tell_denials(box, notes);
    if (box->results)
        results_after_call(box->results, tool->traits & TOOL_CHANGES_FILES, notes);
    return reply_finish(&call->reply);
}
