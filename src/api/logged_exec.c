#include "api/logged_exec.h"

#include "api/request_log.h"
#include "base/encoding.h"
#include "client/command_entries.h"
#include "client/session_link.h"
#include "state/commands.h"
#include "state/keyrings.h"
#include "state/storage.h"

/* What stands between exec_run() and its caller. */
struct relay {
    struct exec inner;
    struct exec *outer;
    struct command_ticket ticket;
    struct command_flow flow;
};

bool logged_exec_put_variables(struct buffer *out, const struct record *record, uint16_t port)
{
    json_auto_t *env = json_pack("{s:s, s:s, s:s}", "E2B_SANDBOX", "true", "E2B_SANDBOX_ID",
                                 record->id, "E2B_TEMPLATE_ID", record->alias);

    if (port == INTERPRETER_PORT)
        keyrings_set_variables(record, env);
    json_object_update(env, record->env);
    AUTO_FREE char *text = json_dumps(env, JSON_COMPACT);
    base64_put(out, text, strlen(text ?: ""));
    return text && buffer_text(out);
}

static int admit(struct request_log *log, const struct record *record, struct error *err)
{
    int r = request_log_open(log, record, err);
    if (r < 0 || request_log_labels(log) == 0)
        return r;
    return session_label(&this_host.home, record->session, request_log_labels(log), NULL, err);
}

int logged_exec_admit_input(const struct record *record, struct error *err)
{
    AUTO_REQUEST_LOG(log);

    int r = admit(&log, record, err);
    if (r < 0)
        return r;
    return request_log_check_room(&log, err);
}

static json_t *describe(const struct record *record, const struct exec *exec)
{
    json_t *texts = json_pack("[o]", json_text(exec->cwd ?: ""));
    const char *user = exec->peer->user;
    json_t *fields =
        json_pack("{s:o*, s:o*}", "terminal", exec->terminal ? json_true() : NULL, "time_limit_ms",
                  exec->timeout_ms ? json_integer((json_int_t)exec->timeout_ms) : NULL);

    json_array_extend(texts, (json_t *)exec->argv);
    json_auto_t *masks = commands_masks(record, exec->env, texts);
    command_entry_set_argv(fields, exec->argv, masks);
    if (exec->cwd)
        command_entry_set_text(fields, "cwd", exec->cwd, strlen(exec->cwd), masks);
    if (user)
        command_entry_set_text(fields, "user", user, strlen(user), NULL);
    return fields;
}

static int begin(const struct record *record, struct relay *relay, struct error *err)
{
    AUTO_REQUEST_LOG(log);

    int r = admit(&log, record, err);
    if (r < 0 || !commands_are_logged(record))
        return r;
    return commands_begin(record, &log.task_log, 0, describe(record, relay->outer), &relay->ticket,
                          err);
}

static int on_start(void *context, struct error *err)
{
    struct relay *relay = context;
    struct exec *outer = relay->outer;

    outer->pid = relay->inner.pid;
    outer->takes_raw_input = relay->inner.takes_raw_input;
    commands_set_pid(&relay->ticket, outer->pid);
    return outer->on_start ? outer->on_start(outer->context, err) : 0;
}

static int on_output(void *context, enum lane lane, const void *data, size_t len, struct error *err)
{
    struct relay *relay = context;

    commands_note_output(&relay->ticket, &relay->flow, len);
    return relay->outer->on_output(relay->outer->context, lane, data, len, err);
}

int logged_exec_run(const struct record *record, struct exec *exec, struct exec_result *result,
                    struct error *err)
{
    struct relay relay = {.inner = *exec, .outer = exec};
    struct http_peer peer = *exec->peer;
    AUTO_BUFFER struct buffer headers = {0};

    *result = (struct exec_result){0};
    buffer_printf(&headers, "%s" ENVD_ENV_HEADER ": ", peer.headers ?: "");
    if (!logged_exec_put_variables(&headers, record, ENVD_PORT))
        return err_set(err, -ENOMEM, "out of memory");
    int r = begin(record, &relay, err);
    if (r < 0)
        return r;
    buffer_printf(&headers, "\r\n" ENVD_HANDLE_HEADER ": %s\r\n", relay.ticket.handle);
    peer.headers = buffer_text(&headers);
    relay.inner.peer = &peer;
    relay.inner.on_start = on_start;
    relay.inner.on_output = on_output;
    relay.inner.context = &relay;

    r = exec_run(&relay.inner, result, err);
    if (r == 0)
        commands_end(&relay.ticket, command_result_of_exit(result));
    else if (r == -ETIMEDOUT && exec->timeout_ms)
        commands_end(&relay.ticket, command_result_without_status("timeout"));
    else if (r == -EREMOTEIO && !relay.inner.pid)
        commands_end(&relay.ticket, command_result_without_status("refused"));
    else
        commands_follow(&relay.ticket);
    return r;
}
