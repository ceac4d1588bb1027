#include "mcp/run_tools.h"

#include "base/encoding.h"
#include "client/exec.h"
#include "client/log_entries.h"
#include "http/frames.h"

static json_t *variables(const struct tool_call *call)
{
    json_t *object = json_object();

    for (const char **variable = call->mcp->run->request.env; *variable; variable++)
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

static int log_input(const struct tool_call *call, const char *route, const json_t *text,
                     struct error *err)
{
    size_t len = json_string_length(text);
    json_t *fields =
        json_pack("{s:s, s:O*, s:I, s:s}", "route", route, "language",
                  json_object_get(call->arguments, "language"), "size", (json_int_t)len, "sha256",
                  digest_of(json_string_value(text), len).text);

    log_entry_set_text(fields, "code", json_string_value(text), len);
    return mcp_session_log(call->mcp, "command", fields, err);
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
    struct cursor part;
    int r;

    while ((r = http_link_read(link, &part)) > 0) {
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
    return r < 0 ? http_peer_broke_off(&call->peer, r, err) : 0;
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
    int r = log_input(call, "run_code", code, err);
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
        .timeout_ms = call->mcp->run->timeout_ms,
        .on_output = add_output,
        .context = &call->reply,
    };

    int r = log_input(call, "run_command", command, err);
    if (r < 0)
        return r;
    r = exec_run(&exec, &result, err);
    if (r < 0)
        return r;
    call->reply.is_error = result.exit_code != 0;
    if (call->reply.is_error)
        buffer_printf(&call->reply.notes, "[The command ended with %s.]\n", result.status);
    json_t *fields = json_pack("{s:i, s:s}", "exit_code", result.exit_code, "ended_by",
                               result.signal ? "signal" : "exit");
    return mcp_session_log(call->mcp, "result", fields, err);
}
