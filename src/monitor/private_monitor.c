#include "monitor/private_monitor.h"

#include "audit/unfinished.h"
#include "base/io.h"
#include "monitor/sandbox_log_requests.h"
#include "monitor/sandbox_requests.h"
#include "monitor/saved_requests.h"
#include "monitor/task_requests.h"
#include "template/store.h"
#include "wire/session_protocol.h"

#include <sys/socket.h>
#include <sys/wait.h>

#define TAG_DIGITS 10 /* of a name, which set this monitor's sandboxes apart from any other's */

static const struct monitor_rule rules[] = {
    {MONITOR_SANDBOX_OPEN, MONITOR_WORKER, on_sandbox_open},
    {MONITOR_SESSION_ASK, MONITOR_INLINE, on_session_ask},
    {MONITOR_SESSION_EXISTS, MONITOR_INLINE, on_session_exists},
    {MONITOR_SESSION_END, MONITOR_WORKER, on_session_end},
    {MONITOR_ENDING_FIND, MONITOR_INLINE, on_ending_find},
    {MONITOR_SAVED_HOLD, MONITOR_WORKER, on_saved_hold},
    {MONITOR_SAVED_MEMORY, MONITOR_WORKER, on_saved_memory},
    {MONITOR_SAVED_FILES, MONITOR_WORKER, on_saved_files},
    {MONITOR_SAVED_COMMIT, MONITOR_WORKER, on_saved_commit},
    {MONITOR_SAVED_DELETE, MONITOR_WORKER, on_saved_delete},
    {MONITOR_RUNTIME_HOLD, MONITOR_WORKER, on_runtime_hold},
    {MONITOR_LOG_APPEND, MONITOR_INLINE, on_log_append},
    {MONITOR_LOG_OPEN, MONITOR_INLINE, on_log_open},
    {MONITOR_LOG_CREATE, MONITOR_INLINE, on_log_create},
    {MONITOR_LOG_LINK, MONITOR_INLINE, on_log_link},
    {MONITOR_LOG_MARK, MONITOR_INLINE, on_log_mark},
    {MONITOR_LOG_SWEEP, MONITOR_WORKER, on_log_sweep},
    {0},
};

static pid_t own_pid;
static int own_link_fd = -1;

int monitor_fork_own(const struct monitor_grant *grant, struct error *err)
{
    int link = monitor_fork(grant, &own_pid, err);
    if (link < 0)
        return link;
    own_link_fd = link;
    monitor_attach(link, grant->prefix);
    return 0;
}

/* The link stays open, because other threads may still try to use it. */
void monitor_dismiss(void)
{
    if (own_link_fd >= 0 && shutdown(own_link_fd, SHUT_WR) == 0)
        TEMP_FAILURE_RETRY(waitpid(own_pid, NULL, 0));
}

/* A client that was killed has not said that its sandboxes have ended. */
static void end_logs(const struct monitor_grant *grant)
{
    struct error ignored;

    if (grant->spec->log)
        unfinished_end_all(grant->spec->log, grant->prefix + strlen(SESSION_ATTACHED), "crashed",
                           &ignored);
    else
        monitor_end_own_logs(grant);
}

int monitor_fork_private(const struct home *home, const struct sandbox_spec *spec,
                         struct error *err)
{
    char prefix[sizeof(SESSION_ATTACHED) + TAG_DIGITS] = SESSION_ATTACHED;
    struct digest_hex image = {""};

    if (random_hex(prefix + strlen(prefix), TAG_DIGITS + 1) < 0)
        return err_sys(err, "draw a name");
    if (spec->log) /* the first sandbox has its id already, and ids must begin with the tag */
        memcpy(prefix + strlen(SESSION_ATTACHED), spec->log->sandbox, TAG_DIGITS);
    int r = spec->image ? 0 : template_resolve(home, spec->template, &image, err);
    if (r < 0)
        return r;

    const struct monitor_grant grant = {
        .home = home,
        .rules = rules,
        .prefix = prefix,
        .spec = spec,
        .image = spec->image ?: image.text,
        .finish = end_logs,
        .kept_fds = {spec->log ? spec->log->fd : -1, -1},
    };
    r = monitor_fork_own(&grant, err);
    if (r < 0)
        return r;
    return spec->log ? log_give_up_writing(spec->log, err) : 0;
}
