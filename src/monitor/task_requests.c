/* A grant can name commands that root runs to fetch secrets, so the client must not be able to
 * write one. It reads logs through read-only descriptors, and adds to them only here.
 *
 * The functions of audit/task.h check a task's id before they make a path of it.
 */
#include "monitor/task_requests.h"

#include "audit/documents.h"
#include "audit/receipt.h"
#include "base/io.h"

static const char *take_optional(struct cursor *body)
{
    const char *text = cursor_str(body);

    return *text ? text : NULL;
}

int on_task_create(struct monitor_call *call, struct error *err)
{
    struct task_order order = {.owner = cursor_str(call->body), .is_from_api = true};
    AUTO_TASK(task);

    order.parent = take_optional(call->body);
    order.public_only = cursor_u32(call->body) != 0;
    order.prompt = cursor_str(call->body);
    const char *text = cursor_str(call->body);
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    json_auto_t *grant = json_is_shallow(text) ? json_loads(text, 0, NULL) : NULL;
    if (!json_is_object(grant))
        return err_set(err, -EINVAL, "the grant is not a JSON object");
    order.grant = grant;
    r = task_create(&task, call->grant->home, &order, err);
    if (r < 0)
        return r;
    buffer_put_str(&call->answer, task.log.task);
    return 0;
}

int on_task_list(struct monitor_call *call, struct error *err)
{
    const char *owner = take_optional(call->body);
    int64_t since_ms = (int64_t)cursor_u64(call->body);
    json_auto_t *ids = json_array();

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = task_list(call->grant->home, owner, since_ms, ids, err);
    if (r < 0)
        return r;
    monitor_put_names(call, ids);
    return 0;
}

int on_task_remove(struct monitor_call *call, struct error *err)
{
    const char *id = cursor_str(call->body);
    const char *owner = take_optional(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return task_remove(call->grant->home, id, owner, err);
}

/* For the requests that hold only a task's id. */
static int take_log(struct monitor_call *call, struct log *log, struct error *err)
{
    const char *id = cursor_str(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return task_open_log(log, call->grant->home, id, "", err);
}

int on_log_open(struct monitor_call *call, struct error *err)
{
    AUTO_LOG(log);

    int r = take_log(call, &log, err);
    if (r < 0)
        return r;
    r = log_give_up_writing(&log, err);
    if (r < 0)
        return r;
    call->answer_fd = take_fd(&log.fd);
    return 0;
}

static struct cursor take_rest(struct cursor *body)
{
    size_t len = cursor_left(body);

    return cursor_over(cursor_take(body, len), len);
}

int on_log_append(struct monitor_call *call, struct error *err)
{
    const struct sandbox_spec *spec = call->grant->spec;
    const char *id = cursor_str(call->body);
    uint64_t end = cursor_u64(call->body);
    const struct cursor line = take_rest(call->body);
    AUTO_LOG(log);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (spec && (!spec->log || !str_equal(id, spec->log->task)))
        return err_set(err, -EPERM, "this process cannot add to that task's log");
    r = spec ? 0 : task_open_log(&log, call->grant->home, id, "", err);
    if (r < 0)
        return r;
    return log_append_foreign(spec ? spec->log : &log, end, (const char *)line.data, line.len, err);
}

int on_document_keep(struct monitor_call *call, struct error *err)
{
    const char *id = cursor_str(call->body);
    const struct cursor text = take_rest(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = task_open_folder(call->grant->home, id, err);
    if (folder < 0)
        return folder;
    return documents_store(folder, text.data, text.len, err);
}

int on_document_open(struct monitor_call *call, struct error *err)
{
    const char *id = cursor_str(call->body);
    const char *name = monitor_take_digest(call);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int folder = task_open_folder(call->grant->home, id, err);
    if (folder < 0)
        return folder;
    call->answer_fd = open_beneath(folder, name, O_RDONLY);
    return call->answer_fd < 0 ? err_sys(err, "open the document") : 0;
}

/* The client chooses the task, but not the bytes that are signed. */
int on_receipt(struct monitor_call *call, struct error *err)
{
    AUTO_LOG(log);

    int r = take_log(call, &log, err);
    if (r < 0)
        return r;
    return receipt_make(call->grant->home, &log, &call->answer, err);
}

int on_public_key(struct monitor_call *call, struct error *err)
{
    struct public_key key;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = signing_own_key(call->grant->home, true, &key, err);
    if (r < 0)
        return r;
    signing_put_key(&call->answer, &key);
    return 0;
}
