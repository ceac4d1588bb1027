/* A grant can name commands that root runs to fetch secrets, so the client must not be able to
 * write one. It reads logs through read-only descriptors, and adds to them only here.
 *
 * Grants and logs are JSON, and the client has written some of that. So whatever parses them runs
 * in a confined child, which cannot reach the signing key.
 *
 * The functions of audit/task.h check a task's id before they make a path of it.
 */
#include "monitor/task_requests.h"

#include "audit/approvals_index.h"
#include "audit/documents.h"
#include "audit/receipt.h"
#include "base/io.h"
#include "jail/child.h"
#include "jail/seccomp.h"
#include "monitor/sandbox_log_requests.h"

static const char *take_optional(struct cursor *body)
{
    const char *text = cursor_str(body);

    return *text ? text : NULL;
}

struct task_job {
    struct monitor_call *call;
    task_work_fn work;
};

/* The state folder's descriptor then stands for a root that has only the tasks' folder. */
static int work_among_tasks(void *context, struct buffer *answer, struct error *err)
{
    const struct task_job *job = context;
    char folder[PATH_MAX];
    const struct privilege_path paths[] = {
        {PRIVILEGE_WRITE, .path = folder, .at = "/" TASK_FOLDER},
        {PRIVILEGE_READ, .path = "/proc/self/fd"}, /* by which a log is reopened, and named */
    };
    const struct privilege_spec spec = {
        .has_own_root = true,
        .forgets_environment = true,
        .paths = paths,
        .path_count = ARRAY_LEN(paths),
        .seccomp = &seccomp_files,
    };

    if (path_format(folder, "%s/" TASK_FOLDER, job->call->grant->home->path) < 0)
        return err_sys(err, "find the tasks");
    int r = privilege_drop(&spec, err);
    if (r < 0)
        return r;
    return job->work(job->call, answer, err);
}

int monitor_work_among_tasks(struct monitor_call *call, task_work_fn work, struct buffer *answer,
                             struct error *err)
{
    const struct home *home = call->grant->home;
    struct task_job job = {call, work};
    const struct child_job child = {
        "the tasks' writer", work_among_tasks, &job, &home->fd, 1, NULL};

    AUTO_CLOSE int made = home_open_dir(home, TASK_FOLDER, err);
    if (made < 0)
        return made;
    return child_call(&child, answer, err);
}

static int create_task(struct monitor_call *call, struct buffer *answer, struct error *err)
{
    struct task_order order = {.owner = cursor_str(call->body), .is_from_api = true};
    AUTO_TASK(task);

    order.parent = take_optional(call->body);
    order.public_only = cursor_u32(call->body) != 0;
    order.expires = cursor_u32(call->body) != 0 && !order.parent;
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
    if (order.expires) {
        AUTO_CLOSE int mark = task_let_expire(&task, err);
        if (mark < 0)
            return mark;
    }
    buffer_put_str(answer, task.log.task);
    return 0;
}

int on_task_create(struct monitor_call *call, struct error *err)
{
    return monitor_work_among_tasks(call, create_task, &call->answer, err);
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

static int remove_task(struct monitor_call *call, struct buffer *answer, struct error *err)
{
    const char *id = cursor_str(call->body);
    const char *owner = take_optional(call->body);

    (void)answer;
    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return task_remove(call->grant->home, id, owner, err);
}

int on_task_remove(struct monitor_call *call, struct error *err)
{
    return monitor_work_among_tasks(call, remove_task, &call->answer, err);
}

/* For the requests that hold only a task's id or a sandbox's. The log is read-only. */
static int take_log(struct monitor_call *call, struct log *log, struct sandbox_log_info *ret_info,
                    struct error *err)
{
    const char *id = cursor_str(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = monitor_open_log(call->grant, id, log, ret_info, err);
    if (r < 0)
        return r;
    return log_give_up_writing(log, err);
}

int on_log_open(struct monitor_call *call, struct error *err)
{
    struct sandbox_log_info info;
    AUTO_LOG(log);

    int r = take_log(call, &log, &info, err);
    if (r < 0)
        return r;
    if (*log.sandbox)
        buffer_put(&call->answer, &info, sizeof(info));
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
    if (spec && spec->log && str_equal(id, spec->log->task))
        return log_append_foreign(spec->log, end, (const char *)line.data, line.len, err);
    r = monitor_open_log(call->grant, id, &log, NULL, err);
    if (r < 0)
        return r;
    return log_append_foreign(&log, end, (const char *)line.data, line.len, err);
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

    int r = take_log(call, &log, NULL, err);
    if (r < 0)
        return r;
    return receipt_make_apart(call->grant->home, &log, &call->answer, err);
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

int on_asking_set(struct monitor_call *call, struct error *err)
{
    const char *id = cursor_str(call->body);
    int64_t expires_ms = (int64_t)cursor_u64(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    return approvals_index_set(call->grant->home, id, expires_ms, err);
}

int on_asking_list(struct monitor_call *call, struct error *err)
{
    json_auto_t *ids = json_array();

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = approvals_index_list(call->grant->home, ids, err);
    if (r < 0)
        return r;
    monitor_put_names(call, ids);
    return 0;
}
