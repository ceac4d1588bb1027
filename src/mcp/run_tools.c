#include "mcp/run_tools.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/text.h"
#include "client/command_entries.h"
#include "http/frames.h"

#include <inttypes.h>

#define DEFAULT_WAIT_S 10
#define WAIT_MARGIN_MS 250 /* before a call's deadline, so that its reply is not late */

static json_t *variables(const struct tool_call *call)
{
    json_t *object = json_object();

    for (const char **variable = call->box->run.request.env; *variable; variable++)
        json_object_setn_new(object, *variable, strcspn(*variable, "="),
                             json_text(strchr(*variable, '=') + 1));
    return object;
}

static void put_json(struct buffer *out, json_t *value)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);

    json_decref(value);
    out->failed |= !text;
    buffer_put(out, text, strlen(text ?: ""));
}

static int log_input(struct tool_call *call, const char *route, const json_t *text,
                     unsigned background_id, struct error *err)
{
    size_t len = json_string_length(text);
    json_t *fields =
        json_pack("{s:s, s:O*, s:I, s:s}", "route", route, "language",
                  json_object_get(call->arguments, "language"), "size", (json_int_t)len, "sha256",
                  digest_of(json_string_value(text), len).text);

    if (background_id)
        json_object_set_new(fields, "background", json_integer(background_id));
    command_entry_set_text(fields, "code", json_string_value(text), len, call->masks);
    return mcp_log_command(&call->box->log, fields, &call->logged, err);
}

static void show_result(struct reply *reply, const json_t *event)
{
    bool is_png = json_object_get(event, "png") != NULL;
    const char *image = json_get_text(event, is_png ? "png" : "jpeg", "");
    AUTO_BUFFER struct buffer bytes = {0};

    if (*image && base64_take(&bytes, image, strlen(image)))
        reply_add_image(reply, is_png ? "image/png" : "image/jpeg", bytes.data, bytes.len);
    else
        reply_add_lines(reply, json_get_text(event, "text", ""));
}

static void show_event(struct reply *reply, const json_t *event)
{
    const char *type = json_get_text(event, "type", ""),
               *traceback = json_get_text(event, "traceback", "");
    const json_t *text = json_object_get(event, "text");

    if (str_equal(type, "stdout") || str_equal(type, "stderr")) {
        reply_add(reply, json_string_value(text), json_string_length(text));
    } else if (str_equal(type, "result")) {
        show_result(reply, event);
    } else if (str_equal(type, "error")) {
        json_auto_t *brief = json_sprintf("%s: %s", json_get_text(event, "name", ""),
                                          json_get_text(event, "value", ""));
        reply_add_lines(reply, *traceback ? traceback : json_string_value(brief) ?: "");
        reply->is_error = true;
    }
}

/* The interpreter answers with one event on each line. */
static int show_events(struct tool_call *call, struct http_link *link, struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    struct cell_watch watch = {0};
    struct cursor part;
    int r;

    while ((r = http_link_read(link, &part)) > 0) {
        cell_watch_take(&watch, part);
        for (const uint8_t *end; (end = memchr(part.data + part.pos, '\n', cursor_left(&part)));
             line.len = 0) {
            size_t len = (size_t)(end + 1 - part.data) - part.pos;
            buffer_put(&line, cursor_take(&part, len), len);
            json_auto_t *event = json_loadb((char *)line.data, line.len, JSON_ALLOW_NUL, NULL);
            show_event(&call->reply, event);
        }
        buffer_put(&line, part.data + part.pos, cursor_left(&part));
        if (line.failed || line.len > FRAME_MAX_BYTES)
            return err_set(
                err, -EFBIG,
                "one result was too large to carry; show only part of it, or write it to a file");
    }
    if (r < 0)
        return http_peer_broke_off(&call->peer, r, err);
    mcp_log_result(&call->box->log, &call->logged, cell_watch_result(&watch, call->masks));
    return 0;
}

/* The interpreter interrupts a cell whose connection closes. */
int run_tools_code(struct tool_call *call, struct error *err)
{
    const struct http_request request = {"POST", "/execute", "application/json",
                                         .service = SERVICE_INTERPRETER};
    json_t *code = json_object_get(call->arguments, "code");
    AUTO_BUFFER struct buffer body = {0};
    AUTO_HTTP_LINK(link);

    put_json(&body,
             json_pack("{s:O, s:O*, s:o}", "code", code, "language",
                       json_object_get(call->arguments, "language"), "env_vars", variables(call)));
    int r = log_input(call, "run_code", code, 0, err);
    if (r < 0)
        return r;
    r = http_peer_ask(&call->peer, &request, &body, &link, err);
    if (r < 0)
        return r;
    return show_events(call, &link, err);
}

static int add_output(void *reply, enum lane lane, const void *data, size_t len, struct error *err)
{
    (void)lane, (void)err;
    reply_add(reply, data, len);
    return 0;
}

int run_tools_command(struct tool_call *call, struct error *err)
{
    json_t *command = json_object_get(call->arguments, "command");
    json_auto_t *argv = json_pack("[s, s, O]", "/bin/bash", "-c", command);
    json_auto_t *env = variables(call);
    struct exec_result result;
    /* It has no cap here, because the reply keeps the end of a flood as well as its start. */
    struct exec exec = {
        .peer = &call->peer,
        .argv = argv,
        .env = env,
        .timeout_ms = (uint64_t)MAX(poll_timeout(call->peer.deadline_ms), 1),
        .on_output = add_output,
        .context = &call->reply,
    };

    int r = log_input(call, "run_command", command, 0, err);
    if (r < 0)
        return r;
    r = exec_run(&exec, &result, err);
    if (r < 0)
        return r;
    call->reply.is_error = result.exit_code != 0;
    if (call->reply.is_error)
        buffer_printf(&call->reply.notes, "[The command ended with %s.]\n", result.status);
    mcp_log_result(&call->box->log, &call->logged, command_result_of_exit(&result));
    return 0;
}

int run_tools_start(struct tool_call *call, struct error *err)
{
    struct background *background = &call->box->background;
    json_t *line = json_object_get(call->arguments, "command");
    json_auto_t *argv = json_pack("[s, s, O]", "/bin/bash", "-c", line);
    json_auto_t *env = variables(call);
    struct background_command *command = NULL;

    int r = background_make_room(background, err);
    if (r < 0)
        return r;
    r = log_input(call, "start_command", line, background->last_id + 1, err);
    if (r < 0)
        return r;
    r = background_start(background, &call->peer, argv, env, &call->logged, &command, err);
    if (r < 0)
        return r;
    /* If the call is cancelled now, the command runs on, and the next reply gives its id. */
    background_await_start(command, &call->peer);
    struct background_view view = background_view(command);
    if (view.state == BACKGROUND_FAILED)
        return err_set(err, -EIO, "%s", view.failure.text);
    buffer_printf(&call->reply.notes,
                  "Started the background command %u. Follow it with poll_command.\n", view.id);
    return 0;
}

static int tell_state(struct tool_call *call, const struct background_view *view,
                      struct background_reading *reading, struct error *err)
{
    struct buffer *notes = &call->reply.notes;

    if (view->state < BACKGROUND_ENDED) {
        buffer_printf(notes, "[The command %u is still running.]\n", view->id);
        return 0;
    }
    reading->saw_end = true;
    if (view->state == BACKGROUND_FAILED)
        return err_set(err, -EIO, "the command %u cannot be followed: %s", view->id,
                       view->failure.text);
    buffer_printf(notes, "[The command %u ended with %s.]\n", view->id, view->result.status);
    return 0;
}

/* Shows the output from `wanted` on, and then the command's state. */
static int show_progress(struct tool_call *call, struct background_command *command,
                         uint64_t wanted, struct background_view *ret_view, struct error *err)
{
    struct background_reading *reading = background_reading(command);
    struct reply *reply = &call->reply;
    AUTO_BUFFER struct buffer bytes = {0};
    uint64_t offset = wanted;

    background_read(command, &offset, reply->limit + 1, &bytes, ret_view);
    if (bytes.failed)
        return err_set(err, -ENOMEM, "out of memory");
    size_t len = reply_room_for(reply, bytes.data, bytes.len);
    bool has_more = len < bytes.len;
    if (!has_more && ret_view->state < BACKGROUND_ENDED)
        len -= text_unfinished(bytes.data, len);
    reply_add(reply, bytes.data, len);
    reading->offset = offset + len;

    if (offset > wanted)
        buffer_printf(&reply->notes,
                      "[%" PRIu64 " bytes before this were dropped: only the last 1 MiB of output "
                      "is kept.]\n",
                      offset - wanted);
    if (has_more)
        buffer_printf(&reply->notes,
                      "[%" PRIu64 " more bytes follow. Call poll_command again, or give it the "
                      "offset %" PRIu64 " to skip to the last part.]\n",
                      ret_view->total - reading->offset,
                      MAX(reading->offset, ret_view->total - MIN(reply->limit, ret_view->total)));
    return tell_state(call, ret_view, reading, err);
}

int run_tools_poll(struct tool_call *call, struct error *err)
{
    const json_t *wait = json_object_get(call->arguments, "wait");
    const json_t *given = json_object_get(call->arguments, "offset");
    uint64_t wait_s = wait ? (uint64_t)MIN(json_integer_value(wait), INT32_MAX) : DEFAULT_WAIT_S;
    struct background_command *command = NULL;
    struct background_view view;

    int r =
        background_find(&call->box->background, json_get_int(call->arguments, "id"), &command, err);
    if (r < 0)
        return r;
    uint64_t offset =
        given ? (uint64_t)json_integer_value(given) : background_reading(command)->offset;
    uint64_t until_ms = MIN(clock_ms() + wait_s * 1000, call->peer.deadline_ms - WAIT_MARGIN_MS);
    r = background_await(command, offset + call->reply.limit, until_ms, call->stop_fd, err);
    if (r < 0)
        return r;
    r = show_progress(call, command, offset, &view, err);
    if (r < 0)
        return r;
    call->reply.is_error = view.state == BACKGROUND_ENDED && view.result.exit_code != 0;
    return 0;
}

int run_tools_stop(struct tool_call *call, struct error *err)
{
    struct background_command *command = NULL;
    struct background_view view;

    int r =
        background_find(&call->box->background, json_get_int(call->arguments, "id"), &command, err);
    if (r < 0)
        return r;
    r = background_stop(command, &call->peer, err);
    if (r < 0)
        return r;
    r = show_progress(call, command, background_reading(command)->offset, &view, err);
    if (r < 0)
        return r;
    call->reply.is_error = view.state != BACKGROUND_ENDED;
    return 0;
}
