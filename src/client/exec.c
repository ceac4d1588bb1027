#include "client/exec.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "http/frames.h"

#include <signal.h>

#define PROCESSES "/process.Process/"
#define KILL_PATIENCE_MS 5000
#define TAG_DIGITS 16

static json_t *describe_terminal(const struct winsize *size)
{
    return json_pack("{s:{s:i, s:i}}", "size", "cols", size->ws_col, "rows", size->ws_row);
}

static json_t *describe(const struct exec *exec, const char *tag)
{
    json_t *args = json_deep_copy(exec->argv);

    json_array_remove(args, 0);
    return json_pack("{s:{s:O, s:o, s:O*, s:o*}, s:s*, s:b, s:o*, s:o*, s:b}", "process", "cmd",
                     json_array_get(exec->argv, 0), "args", args, "envs", exec->env, "cwd",
                     exec->cwd ? json_text(exec->cwd) : NULL, "tag", *tag ? tag : NULL, "stdin",
                     exec->has_input, "pty",
                     exec->terminal ? describe_terminal(exec->terminal) : NULL, "tied",
                     exec->is_tied ? json_true() : NULL, "raw", true);
}

static int take_start(struct exec *exec, const json_t *start, struct error *err)
{
    if (exec->pid) /* a guest could repeat it */
        return 0;
    json_int_t pid = json_get_int(start, "pid");
    exec->pid = pid > 0 ? pid : -1;
    exec->takes_raw_input = json_is_true(json_object_get(start, "raw"));
    return exec->on_start ? exec->on_start(exec->context, err) : 0;
}

static int take_output(const struct exec *exec, bool is_error, struct cursor bytes,
                       struct exec_result *result, struct error *err)
{
    uint64_t cap = exec->max_output ?: UINT64_MAX;
    size_t len = MIN(bytes.len, cap - MIN(result->output_bytes, cap));

    result->output_bytes += bytes.len;
    if (len == 0)
        return 0;
    return exec->on_output(exec->context, is_error && !exec->terminal ? LANE_ERR : LANE_OUT,
                           bytes.data, len, err);
}

/* An older guest sends all its output so, and any guest what it has kept for a late follower. */
static int take_encoded_output(const struct exec *exec, const json_t *data,
                               struct exec_result *result, struct error *err)
{
    bool is_error = json_object_get(data, "stderr");
    const char *key = is_error ? "stderr" : "stdout";
    const char *text = json_get_text(data, exec->terminal ? "pty" : key, "");
    AUTO_BUFFER struct buffer bytes = {0};

    if (!base64_take(&bytes, text, strlen(text)))
        return 0;
    return take_output(exec, is_error, cursor_over(bytes.data, bytes.len), result, err);
}

void exec_read_end(const json_t *end, struct exec_result *result)
{
    result->exit_code = (int)json_get_int(end, "exitCode");
    result->signal = (uint8_t)json_get_int(end, "signal");
    snprintf(result->status, sizeof(result->status), "%s",
             json_get_text(end, "status", "an error"));
    snprintf(result->error, sizeof(result->error), "%s", json_get_text(end, "error", "an error"));
}

/* The API sends it once the result is in the sandbox's log. */
static void await_last_frame(const struct exec *exec, struct http_link *link,
                             struct buffer *pending)
{
    json_auto_t *last = NULL;

    if (exec->peer->is_api)
        frame_read(link, pending, &(uint8_t){0}, &last);
}

static int take_frame(struct exec *exec, uint8_t flags, struct cursor payload,
                      struct exec_result *result, bool *ret_ended, struct error *err)
{
    if (flags & FRAME_RAW)
        return take_output(exec, flags & FRAME_STDERR, payload, result, err);

    json_auto_t *message = json_loadb((const char *)payload.data, payload.len, 0, NULL);
    const char *complaint = json_get_text(json_object_get(message, "error"), "message", NULL);
    if (flags && complaint)
        return http_peer_complains(exec->peer, -EIO, complaint, err);
    if (flags || !message)
        return http_peer_broke_off(exec->peer, -EBADMSG, err);

    const json_t *event = json_object_get(message, "event");
    if (json_object_get(event, "end")) {
        exec_read_end(json_object_get(event, "end"), result);
        *ret_ended = true;
        return 0;
    }
    if (json_object_get(event, "start"))
        return take_start(exec, json_object_get(event, "start"), err);
    if (exec->is_tied && json_object_get(event, "keepalive"))
        return exec->on_output(exec->context, LANE_OUT, "", 0, err);
    return take_encoded_output(exec, json_object_get(event, "data"), result, err);
}

static int follow(struct exec *exec, struct http_link *link, struct exec_result *result,
                  struct error *err)
{
    AUTO_BUFFER struct buffer pending = {0};
    struct cursor payload;
    uint8_t flags;

    for (bool has_ended = false; !has_ended;) {
        int r = frame_peek(link, &pending, &flags, &payload);
        if (r <= 0)
            return http_peer_broke_off(exec->peer, r, err);
        r = take_frame(exec, flags, payload, result, &has_ended, err);
        if (r < 0)
            return r;
        frame_drop(&pending, payload);
    }
    await_last_frame(exec, link, &pending);
    return 0;
}

/* Releases `message`. */
static int ask_and_follow(struct exec *exec, const char *target, json_t *message,
                          struct exec_result *result, struct error *err)
{
    const struct http_request request = {"POST", target, .type = FRAME_TYPE};
    struct http_peer peer = *exec->peer;
    AUTO_BUFFER struct buffer body = {0};
    AUTO_HTTP_LINK(link);

    *result = (struct exec_result){0};
    exec->pid = 0;
    peer.patience_ms = -1; /* a command may be silent for as long as it likes */
    if (exec->timeout_ms)
        peer.deadline_ms = clock_ms() + exec->timeout_ms;
    frame_put(&body, 0, message);
    int r = http_peer_ask(&peer, &request, &body, &link, err);
    if (r < 0)
        return r;
    return follow(exec, &link, result, err);
}

int exec_signal_tagged(const struct http_peer *peer, const char *tag, int number, struct error *err)
{
    const struct http_request request = {"POST", .target = PROCESSES "SendSignal"};

    return http_peer_call(peer, &request,
                          json_pack("{s:{s:s}, s:i}", "process", "tag", tag, "signal", number),
                          NULL, err);
}

/* By its tag, since the guest may have started it without our hearing of its pid. */
static void kill_tagged(struct http_peer peer, const char *tag)
{
    struct error ignored; /* it has ended, or its sandbox has */

    peer.stop_fd = -1;
    peer.deadline_ms = clock_ms() + KILL_PATIENCE_MS;
    exec_signal_tagged(&peer, tag, SIGKILL, &ignored);
}

int exec_run(struct exec *exec, struct exec_result *result, struct error *err)
{
    char drawn[TAG_DIGITS + 1] = "";
    const char *tag = exec->tag ?: drawn;
    bool must_end = exec->timeout_ms || exec->is_tied; /* an older guest knows nothing of ties */

    *result = (struct exec_result){0};
    if (must_end && random_hex(drawn, sizeof(drawn)) < 0)
        return err_sys(err, "draw a name for the command");
    int r = ask_and_follow(exec, PROCESSES "Start", describe(exec, tag), result, err);
    if (r < 0 && must_end)
        kill_tagged(*exec->peer, tag);
    return r;
}

int exec_attach(struct exec *exec, struct exec_result *result, struct error *err)
{
    json_t *selector =
        exec->tag ? json_pack("{s:s}", "tag", exec->tag) : json_pack("{s:I}", "pid", exec->pid);

    return ask_and_follow(exec, PROCESSES "Connect",
                          json_pack("{s:o, s:b}", "process", selector, "raw", true), result, err);
}

/* Releases `fields`. */
static int tell(const struct exec *exec, const char *target, json_t *fields, struct error *err)
{
    json_object_set_new(fields, "process", json_pack("{s:I}", "pid", exec->pid));
    return http_peer_call(exec->peer, &(struct http_request){"POST", .target = target}, fields,
                          NULL, err);
}

static int write_raw(const struct exec *exec, const void *data, size_t len, struct error *err)
{
    char target[64];
    AUTO_HTTP_LINK(link);

    snprintf(target, sizeof(target), PROCESSES "SendRawInput?pid=%" JSON_INTEGER_FORMAT, exec->pid);
    const struct http_request request = {"POST", target, .type = "application/octet-stream"};
    return http_peer_ask(exec->peer, &request, &(struct buffer){(uint8_t *)data, .len = len}, &link,
                         err);
}

int exec_write(const struct exec *exec, const void *data, size_t len, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    if (exec->takes_raw_input)
        return write_raw(exec, data, len, err);
    base64_put(&text, data, len);
    if (!buffer_text(&text))
        return err_set(err, -ENOMEM, "out of memory");
    json_t *fields = json_pack("{s:{s:s}}", "input", exec->terminal ? "pty" : "stdin", text.data);
    return tell(exec, PROCESSES "SendInput", fields, err);
}

int exec_close_input(const struct exec *exec, struct error *err)
{
    static const char control_d = 4;

    if (exec->terminal)
        return exec_write(exec, &control_d, 1, err);
    return tell(exec, PROCESSES "CloseStdin", json_object(), err);
}

int exec_signal(const struct exec *exec, int number, struct error *err)
{
    return tell(exec, PROCESSES "SendSignal", json_pack("{s:i}", "signal", number), err);
}

int exec_resize(const struct exec *exec, const struct winsize *size, struct error *err)
{
    return tell(exec, PROCESSES "Update", json_pack("{s:o}", "pty", describe_terminal(size)), err);
}
