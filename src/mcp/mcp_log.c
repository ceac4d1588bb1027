#include "mcp/mcp_log.h"

#include "audit/recorder.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "client/masking.h"
#include "client/remote_sandbox.h"

#define HANDLE_DIGITS 16

int mcp_log_init(struct mcp_log *log, const struct home *home, const struct run *run,
                 struct error *err)
{
    const struct log *task_log = run->sandbox.log;

    *log =
        (struct mcp_log){home, !task_log, json_object(), PTHREAD_MUTEX_INITIALIZER, .log.fd = -1};
    masking_add_list(log->masks, run->request.env);
    if (run->remote)
        log->log = remote_log(run->remote);
    if (!task_log)
        return 0;
    int r = log_open(&log->log, task_log->fd, task_log->task, "", err);
    if (r < 0)
        return r;
    return log_give_up_writing(&log->log, err);
}

void mcp_log_done(struct mcp_log *log)
{
    log_close(&log->log);
    json_decref(log->masks);
}

static int create_own(struct mcp_log *log, unsigned labels, json_t *fields, struct error *err)
{
    struct sandbox_log_info info = {.owner = DEFAULT_OWNER, .is_mcp = true};

    int r = sandbox_log_draw_id(info.id, err);
    if (r < 0)
        return r;
    r = recorder_begin(log->home, &info, labels, json_incref(fields), err);
    if (r < 0)
        return r;
    return sandbox_log_open(&log->log, log->home, info.id, NULL, NULL, err);
}

void mcp_log_begin_own(struct mcp_log *log, unsigned labels, json_t *fields)
{
    json_auto_t *owned = fields;
    struct error err;

    pthread_mutex_lock(&log->lock);
    log_close(&log->log);
    log->is_live = create_own(log, labels, owned, &err) == 0;
    if (!log->is_live) {
        log_close(&log->log);
        *log->log.sandbox = '\0';
        say("the sandbox has no log: %s", err.text);
    }
    pthread_mutex_unlock(&log->lock);
}

int mcp_log_begin_remote(struct mcp_log *log, const char *name, unsigned labels, struct error *err)
{
    pthread_mutex_lock(&log->lock);
    int r = remote_sandbox_begin(&log->log, name, labels, err);
    log->is_live = r == 0;
    pthread_mutex_unlock(&log->lock);
    return r;
}

bool mcp_log_is_in_task(const struct mcp_log *log)
{
    return log->log.is_remote ? !log->log.is_own : !log->is_own;
}

static bool uses_recorder(const struct mcp_log *log)
{
    return log->is_own && !log->log.is_remote;
}

void mcp_log_copy_inputs(struct mcp_log *log, struct log *source)
{
    static const char *const common[] = {"event",   "seq",   "time",    "task",
                                         "sandbox", "holds", "previous"};
    json_auto_t *entries = json_array();
    struct error ignored;

    log_find(source, (const char *const[]){"input", NULL}, entries, &ignored);
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *fields = json_array_get(entries, i);
        for (size_t j = 0; j < ARRAY_LEN(common); j++)
            json_object_del(fields, common[j]);
        mcp_log_add(log, "input", labels_stored(json_object_get(fields, "labels")),
                    json_incref(fields), &ignored);
    }
}

int mcp_log_end(struct mcp_log *log, const char *change, const char *cause, struct error *err)
{
    if (!log->is_live)
        return 0;
    log->is_live = false;
    if (log->log.is_remote) {
        remote_sandbox_end(&log->log, cause);
        return 0;
    }
    json_t *fields = json_pack("{s:s, s:s}", "change", change, "cause", cause);
    if (!log->is_own)
        return mcp_log_add(log, "lifecycle", 0, fields, err);
    recorder_end(log->home, log->log.sandbox, fields);
    return 0;
}

int mcp_log_read_labels(struct mcp_log *log, unsigned *ret_labels, struct error *err)
{
    pthread_mutex_lock(&log->lock);
    int r = log->is_own ? 0 : log_refresh(&log->log, err);
    *ret_labels = log->is_own ? 0 : log->log.chain.labels;
    pthread_mutex_unlock(&log->lock);
    return r;
}

int mcp_log_add(struct mcp_log *log, const char *event, unsigned labels, json_t *fields,
                struct error *err)
{
    int r = 0;

    pthread_mutex_lock(&log->lock);
    if (uses_recorder(log))
        recorder_add(log->home, log->log.sandbox, event, labels, fields);
    else
        r = log_add(&log->log, event, labels, fields, err);
    pthread_mutex_unlock(&log->lock);
    return r;
}

int mcp_log_command(struct mcp_log *log, json_t *fields, struct mcp_command *ret_command,
                    struct error *err)
{
    char handle[HANDLE_DIGITS + 1] = "";
    json_t *mark = NULL;
    int r = 0;

    random_hex(handle, sizeof(handle));
    json_object_set_new(fields, "handle", json_string(handle));
    pthread_mutex_lock(&log->lock);
    if (uses_recorder(log))
        mark = recorder_add_command(log->home, log->log.sandbox, 0, fields);
    else
        r = log_add(&log->log, "command", 0, fields, err);
    if (!uses_recorder(log) && r == 0)
        mark = json_integer((json_int_t)log->log.chain.entries - 1);
    pthread_mutex_unlock(&log->lock);
    *ret_command = (struct mcp_command){r == 0, mark, clock_ms()};
    return r;
}

void mcp_log_result(struct mcp_log *log, struct mcp_command *command, json_t *fields)
{
    json_auto_t *mark = command->mark;
    json_auto_t *owned = fields;
    struct error ignored;

    if (!command->is_open)
        return;
    json_object_set_new(owned, "duration_ms",
                        json_integer((json_int_t)(clock_ms() - command->began_ms)));
    *command = (struct mcp_command){0};
    pthread_mutex_lock(&log->lock);
    if (uses_recorder(log)) {
        recorder_add_result(log->home, log->log.sandbox, json_incref(mark), json_incref(owned));
    } else {
        json_object_set(owned, "command", mark);
        log_add(&log->log, "result", 0, json_incref(owned), &ignored);
    }
    pthread_mutex_unlock(&log->lock);
}
