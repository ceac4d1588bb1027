#include "server/api_grant.h"

#include "monitor/log_watch.h"
#include "monitor/sandbox_log_requests.h"
#include "monitor/sandbox_requests.h"
#include "monitor/saved_requests.h"
#include "monitor/seal_requests.h"
#include "monitor/task_requests.h"
#include "server/certificate_requests.h"
#include "server/template_requests.h"

/* Only a node's API has a reason to, since the cluster's store is in its reach anyway. */
static int on_node_log_replace(struct monitor_call *call, struct error *err)
{
    const struct api_bounds *bounds = call->grant->context;

    if (!bounds->store)
        return err_set(err, -EPERM, "only a cluster's node replaces a log");
    return on_log_replace(call, err);
}

static const struct monitor_rule rules[] = {
    {MONITOR_SANDBOX_OPEN, MONITOR_WORKER, on_sandbox_open},
    {MONITOR_SESSION_ASK, MONITOR_INLINE, on_session_ask},
    {MONITOR_SESSION_EXISTS, MONITOR_INLINE, on_session_exists},
    {MONITOR_SESSION_END, MONITOR_WORKER, on_session_end},
    {MONITOR_SESSION_LIST, MONITOR_WORKER, on_session_list},
    {MONITOR_SESSION_LIST_ATTACHED, MONITOR_INLINE, on_session_list_attached},
    {MONITOR_ENDING_FIND, MONITOR_INLINE, on_ending_find},
    {MONITOR_ENDING_LATEST, MONITOR_INLINE, on_ending_latest},
    {MONITOR_STATUS, MONITOR_WORKER, on_status},
    {MONITOR_CERTIFICATE, MONITOR_WORKER, on_certificate},

    {MONITOR_SAVED_HOLD, MONITOR_WORKER, on_saved_hold},
    {MONITOR_SAVED_MEMORY, MONITOR_WORKER, on_saved_memory},
    {MONITOR_SAVED_FILES, MONITOR_WORKER, on_saved_files},
    {MONITOR_SAVED_COMMIT, MONITOR_WORKER, on_saved_commit},
    {MONITOR_SAVED_DELETE, MONITOR_WORKER, on_saved_delete},
    {MONITOR_SAVED_SWEEP, MONITOR_WORKER, on_saved_sweep},

    {MONITOR_TASK_CREATE, MONITOR_WORKER, on_task_create},
    {MONITOR_TASK_LIST, MONITOR_WORKER, on_task_list},
    {MONITOR_TASK_REMOVE, MONITOR_WORKER, on_task_remove},
    {MONITOR_LOG_OPEN, MONITOR_INLINE, on_log_open},
    {MONITOR_LOG_APPEND, MONITOR_INLINE, on_log_append},
    {MONITOR_LOG_WATCH, MONITOR_WORKER, on_log_watch},
    {MONITOR_DOCUMENT_KEEP, MONITOR_WORKER, on_document_keep},
    {MONITOR_DOCUMENT_OPEN, MONITOR_INLINE, on_document_open},
    {MONITOR_RECEIPT, MONITOR_WORKER, on_receipt},
    {MONITOR_PUBLIC_KEY, MONITOR_WORKER, on_public_key},
    {MONITOR_ASKING_SET, MONITOR_INLINE, on_asking_set},
    {MONITOR_ASKING_LIST, MONITOR_INLINE, on_asking_list},

    {MONITOR_LOG_CREATE, MONITOR_INLINE, on_log_create},
    {MONITOR_LOG_REPLACE, MONITOR_WORKER, on_node_log_replace},
    {MONITOR_LOG_LINK, MONITOR_INLINE, on_log_link},
    {MONITOR_LOG_MARK, MONITOR_INLINE, on_log_mark},
    {MONITOR_LOG_LIST, MONITOR_WORKER, on_log_list},
    {MONITOR_LOG_SWEEP, MONITOR_WORKER, on_log_sweep},

    {MONITOR_SEAL_VALUE, MONITOR_INLINE, on_seal_value},
    {MONITOR_SEAL_GRANTED, MONITOR_WORKER, on_seal_granted},
    {MONITOR_SEAL_OWN, MONITOR_WORKER, on_seal_own},

    {MONITOR_TEMPLATE_LIST, MONITOR_WORKER, on_template_list},
    {MONITOR_TEMPLATE_FIND, MONITOR_INLINE, on_template_find},
    {MONITOR_TEMPLATE_DATE, MONITOR_INLINE, on_template_date},
    {MONITOR_TEMPLATE_IMAGE, MONITOR_WORKER, on_template_image},
    {MONITOR_TEMPLATE_READ, MONITOR_INLINE, on_template_read},
    {MONITOR_TEMPLATE_LOAD, MONITOR_WORKER, on_template_load},
    {MONITOR_TEMPLATE_TAG, MONITOR_WORKER, on_template_tag},
    {MONITOR_TEMPLATE_UNTAG, MONITOR_WORKER, on_template_untag},
    {MONITOR_TEMPLATE_REMOVE, MONITOR_WORKER, on_template_remove},
    {MONITOR_UPLOAD_CREATE, MONITOR_INLINE, on_upload_create},
    {MONITOR_UPLOAD_KEEP, MONITOR_WORKER, on_upload_keep},
    {MONITOR_UPLOAD_EXISTS, MONITOR_INLINE, on_upload_exists},
    {MONITOR_UPLOAD_REMOVE, MONITOR_WORKER, on_upload_remove},
    {MONITOR_BUILD, MONITOR_WORKER, on_build},

    {MONITOR_STORE_PULL, MONITOR_WORKER, on_store_pull},
    {MONITOR_STORE_SEND, MONITOR_WORKER, on_store_send},
    {MONITOR_STORE_FETCH, MONITOR_WORKER, on_store_fetch},
    {0},
};

int api_grant_start_monitor(const struct home *home, const struct api_bounds *bounds, int lock_fd,
                            pid_t *ret_pid, struct error *err)
{
    const struct monitor_grant grant = {
        .home = home,
        .rules = rules,
        .prefix = "", /* no attached sandbox's name is all hexadecimal */
        .has_tethers = true,
        .context = bounds,
        .kept_fds = {lock_fd, bounds->store ? bounds->store->fd : -1},
    };

    return monitor_fork(&grant, ret_pid, err);
}
