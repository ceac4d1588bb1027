#include "mcp/run_tools.h"

#include "base/encoding.h"
#include "base/io.h"
#include "client/log_entries.h"
#include "http/frames.h"

#include <signal.h>

#define JSON_BODY "Content-Type: application/json\r\n"
#define KILL_PATIENCE_MS 5000

static int broken_off(struct error *err)
{
    return err_set(err, -EIO, "the sandbox broke off its answer; try again");
}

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
    return tool_call_log(call, "command", fields, err);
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

/* The interpreter interrupts a cell whose connection closes. */
int running_code(struct tool_call *call, struct error *err)
{
    json_t *code = json_object_get(call->arguments, "code");
    AUTO_BUFFER struct buffer body = {0};
    AUTO_BUFFER struct buffer line = {0};
    AUTO_GUEST(link);
    struct cursor part;

    put_json(&body,
             json_pack("{s:O, s:O*, s:o}", "code", code, "language",
                       json_object_get(call->arguments, "language"), "env_vars", variables(call)));
    int r = log_input(call, "run_code", code, err)
                ?: tool_call_ask(
                       call, &link,
                       &(struct guest_request){SERVICE_INTERPRETER, "POST", "/execute", JSON_BODY},
                       &body, err);
    if (r < 0)
        return r;
    while ((r = http_link_read(&link, &part)) > 0) {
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
    return r < 0 ? broken_off(err) : 0;
}

/* With all that it has started. */
static void kill_command(const struct tool_call *call, const char *tag)
{
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored;
    AUTO_GUEST(link);

    put_json(&body, json_pack("{s:{s:s}, s:i}", "process", "tag", tag, "signal", SIGKILL));
    if (guest_ask(
            &link, call->mcp->home, call->mcp->sandbox.name,
            &(struct guest_request){SERVICE_ENVD, "POST", "/process.Process/SendSignal", JSON_BODY},
            &ignored) < 0)
        return;
    link.timeout_ms = KILL_PATIENCE_MS;
    http_link_write(&link, body.data, body.len);
    guest_await_answer(&link, &ignored);
}

static void add_output(void *reply, const void *data, size_t len)
{
    reply_add(reply, data, len);
}

static int follow(struct tool_call *call, struct http_link *link, struct error *err)
{
    json_auto_t *end = NULL;

    int r = guest_follow(link, add_output, &call->reply, &end, err);
    if (r < 0)
        return r;
    call->reply.is_error = json_get_int(end, "exitCode") != 0;
    if (call->reply.is_error)
        buffer_printf(&call->reply.notes, "[The command ended with %.60s.]\n",
                      json_get_text(end, "status", "an error"));
    return tool_call_log(call, "result",
                         json_pack("{s:I, s:s}", "exit_code", json_get_int(end, "exitCode"),
                                   "ended_by", json_get_int(end, "signal") ? "signal" : "exit"),
                         err);
}

int running_command(struct tool_call *call, struct error *err)
{
    json_t *command = json_object_get(call->arguments, "command");
    AUTO_BUFFER struct buffer body = {0};
    AUTO_GUEST(link);
    char tag[17];

    if (random_hex(tag, sizeof(tag)) < 0)
        return err_sys(err, "draw a name");
    frame_put(&body, 0,
              json_pack("{s:{s:s, s:[s, O], s:o}, s:s, s:b}", "process", "cmd", "/bin/bash", "args",
                        "-c", command, "envs", variables(call), "tag", tag, "stdin", false));
    int r = log_input(call, "run_command", command, err);
    if (r < 0)
        return r;
    r = tool_call_ask(call, &link,
                      &(struct guest_request){SERVICE_ENVD, "POST", "/process.Process/Start",
                                              "Content-Type: " FRAME_TYPE "\r\n"},
                      &body, err)
            ?: follow(call, &link, err);
    http_link_done(&link);
    if (r < 0)
        kill_command(call, tag);
    return r;
}
