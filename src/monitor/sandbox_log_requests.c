#include "monitor/sandbox_log_requests.h"

#include "audit/log_sweep.h"
#include "audit/task.h"
#include "wire/session_protocol.h"

/* With which the ids of the client's sandboxes begin; see sandbox_log_draw_id(). */
static const char *tag_of(const struct monitor_grant *grant)
{
    return session_is_attached(grant->prefix) ? grant->prefix + strlen(SESSION_ATTACHED) : "";
}

static bool is_own_id(const struct monitor_grant *grant, const char *id)
{
    return log_is_sandbox_id(id) && str_starts(id, tag_of(grant));
}

static const char *take_own_id(struct monitor_call *call)
{
    const char *id = cursor_str(call->body);

    call->body->failed |= !is_own_id(call->grant, id);
    return id;
}

static struct cursor take_text(struct monitor_call *call)
{
    size_t len = cursor_left(call->body);

    return cursor_over(cursor_take(call->body, len), len);
}

int monitor_open_log(const struct monitor_grant *grant, const char *id, struct log *log,
                     struct sandbox_log_info *ret_info, struct error *err)
{
    if (is_own_id(grant, id))
        return sandbox_log_open(log, grant->home, id, NULL, ret_info, err);
    if (grant->spec)
        return err_set(err, -EPERM, "this process cannot add to that task's log");
    return task_open_log(log, grant->home, id, "", err);
}

void monitor_end_own_logs(const struct monitor_grant *grant)
{
    log_sweep_end_all(grant->home, tag_of(grant));
}

int on_log_create(struct monitor_call *call, struct error *err)
{
    const char *id = take_own_id(call);
    const struct cursor line = take_text(call);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    const char *only = call->grant->spec ? DEFAULT_OWNER : NULL;
    int fd = sandbox_log_store(call->grant->home, id, line, only, err);
    if (fd < 0)
        return fd;
    call->answer_fd = fd;
    return 0;
}

int on_log_replace(struct monitor_call *call, struct error *err)
{
    const char *id = take_own_id(call);
    const struct cursor text = take_text(call);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return sandbox_log_replace(call->grant->home, id, text, err);
}

int on_log_link(struct monitor_call *call, struct error *err)
{
    const struct sandbox_spec *spec = call->grant->spec;
    const char *id = take_own_id(call);
    const char *task = cursor_str(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (spec && (!spec->log || !str_equal(task, spec->log->task)))
        return err_set(err, -EPERM, "this process has no part in that task");
    return sandbox_log_link(call->grant->home, id, task, err);
}

int on_log_mark(struct monitor_call *call, struct error *err)
{
    const char *id = take_own_id(call);
    bool has_ended = cursor_u32(call->body) != 0;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return sandbox_log_set_ended(call->grant->home, id, has_ended, err);
}

int on_log_list(struct monitor_call *call, struct error *err)
{
    AUTO(sandbox_log_list_done) struct sandbox_log_list list = {0};
    const char *owner = cursor_str(call->body);
    struct sandbox_log_filter filter = {.owner = *owner ? owner : NULL};

    filter.only_live = cursor_u32(call->body) != 0;
    filter.since_ms = (int64_t)cursor_u64(call->body);
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = sandbox_log_list(call->grant->home, &filter, &list, err);
    if (r < 0)
        return r;
    buffer_put(&call->answer, list.items, list.count * sizeof(*list.items));
    return 0;
}

int on_log_sweep(struct monitor_call *call, struct error *err)
{
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return log_sweep(call->grant->home, err);
}
