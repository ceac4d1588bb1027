#include "guest/envd/call.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"

#define KEEP_ALIVE_S 50

static const struct failure {
    int code;
    const char *name;
    unsigned status, plain_status;
} failures[] = {
    {ENOENT, "not_found", 404, 404},
    {ESRCH, "not_found", 404, 404},
    {EEXIST, "already_exists", 409, 409},
    {EINVAL, "invalid_argument", 400, 400},
    {EISDIR, "invalid_argument", 400, 400},
    {ENOTDIR, "invalid_argument", 400, 400},
    {ENAMETOOLONG, "invalid_argument", 400, 400},
    {ELOOP, "invalid_argument", 400, 400},
    {ENOTEMPTY, "failed_precondition", 400, 400},
    {EPIPE, "failed_precondition", 400, 400},
    {ENOKEY, "unauthenticated", 401, 401},
    {EACCES, "permission_denied", 403, 403},
    {EPERM, "permission_denied", 403, 403},
    {EROFS, "permission_denied", 403, 403},
    {EFBIG, "resource_exhausted", 429, 413},
    {EAGAIN, "resource_exhausted", 429, 429},
    {ENOSPC, "resource_exhausted", 429, 507},
    {ETIMEDOUT, "deadline_exceeded", 504, 504},
    {ENOTSUP, "unimplemented", 501, 501},
    {0, "internal", 500, 500},
};

static int find_user(struct call *call, const char *name, struct error *err)
{
    call->user = call->guest->user;
    return name && *name ? user_find(name, &call->user, err) : 0;
}

static int read_request(struct call *call, enum call_style style, struct error *err)
{
    const struct http_head *head = &call->link->reader.head;
    const char *login = http_get(head, "Authorization") ?: "",
               *timeout = http_get(head, "Connect-Timeout-Ms") ?: "";
    AUTO_FREE char *named = http_query(head->text, "username");
    AUTO_BUFFER struct buffer body = {0};
    uint8_t flags = 0;
    int r = 0;

    uint64_t timeout_ms = MIN(strtoull(timeout, NULL, 10), UINT32_MAX * KIB);
    call->deadline_ms = timeout_ms ? clock_ms() + timeout_ms : NO_DEADLINE;
    if (style == CALL_STREAM)
        r = frame_read(call->link, &call->pending, &flags, &call->request);
    if (style == CALL_UNARY && (r = http_link_read_all(call->link, &body, FRAME_MAX_BYTES)) == 0)
        call->request = json_loadb(body.len ? (char *)body.data : "{}", body.len ?: 2, 0, NULL);
    if (r == -EFBIG)
        return err_set(err, r, "a message may have at most %d MiB", (int)(FRAME_MAX_BYTES / MIB));
    if (style != CALL_PLAIN && (!json_is_object(call->request) || flags))
        return err_set(
            err, -EINVAL,
            "the request must be a JSON object, not compressed, and with no NUL in its text");

    body.len = 0;
    if (str_starts(login, "Basic ") &&
        base64_take(&body, login + strlen("Basic "), strlen(login) - strlen("Basic ")) &&
        buffer_text(&body))
        return find_user(call, strtok_r((char *)body.data, ":", &(char *){NULL}), err);
    return find_user(call, named, err);
}

bool call_emit_frame(struct call *call, const struct buffer *frame)
{
    if (!call->link->answered)
        http_link_begin(call->link, 200, FRAME_TYPE, -1, "");
    call->link->failed |= frame->failed;
    return http_link_write(call->link, frame->data, frame->len);
}

bool call_emit(struct call *call, json_t *message)
{
    AUTO_BUFFER struct buffer frame = {0};

    frame_put(&frame, 0, message);
    return call_emit_frame(call, &frame);
}

void call_emit_all(struct call *call, const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        call_emit(call, json_incref(json_array_get(messages, i)));
}

static void end_stream(struct http_link *link, json_t *error)
{
    AUTO_BUFFER struct buffer frame = {0};

    if (!link->answered)
        http_link_begin(link, 200, FRAME_TYPE, -1, "");
    frame_put(&frame, FRAME_LAST, json_pack("{s:o*}", "error", error));
    http_put_body(&link->out, &(struct http_head){.chunked = true}, frame.data, frame.len);
    http_link_end(link);
}

static int read_and_handle(struct call *call, enum call_style style, call_fn handle,
                           struct error *err)
{
    int r = read_request(call, style, err);
    if (r < 0)
        return r;
    return handle(call, err);
}

void call_serve(const struct guest *guest, struct http_link *link, enum call_style style,
                call_fn handle)
{
    struct call call = {.guest = guest, .link = link};
    const struct failure *failure = failures;
    struct error err;

    int r = read_and_handle(&call, style, handle, &err);
    while (r < 0 && failure->code && failure->code != -r)
        failure++;
    json_t *error = r < 0 && style != CALL_PLAIN ? json_pack("{s:s, s:o}", "code", failure->name,
                                                             "message", json_text(err.text))
                                                 : NULL;

    if (style == CALL_STREAM)
        end_stream(link, error);
    else if (error)
        http_link_answer(link, failure->status, error, "");
    else if (r < 0)
        http_link_refuse(link, failure->plain_status, err.text);
    else if (!link->answered)
        http_link_answer(link, 200, json_incref(call.response) ?: json_object(), "");
    json_decref(call.request);
    json_decref(call.response);
    buffer_done(&call.pending);
}

int call_await(struct call *call, int fd, struct error *err)
{
    uint64_t asked_s =
        strtoull(http_get(&call->link->reader.head, "Keepalive-Ping-Interval") ?: "", NULL, 10);
    uint64_t ping_ms = clock_ms() + 1000 * MIN(asked_s ?: KEEP_ALIVE_S, KEEP_ALIVE_S);
    struct pollfd fds[] = {{fd, POLLIN, 0}, {call->link->fd, POLLIN, 0}};

    TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), poll_timeout(MIN(ping_ms, call->deadline_ms))));
    if (clock_ms() >= call->deadline_ms)
        return err_set(err, -ETIMEDOUT, "the call has reached its timeout");
    return fds[1].revents ? err_set(err, -ECANCELED, "the client has gone") : fds[0].revents != 0;
}

int call_path(const struct call *call, const char *text, char path[PATH_MAX], struct error *err)
{
    if (text[0] == '~' && text[1] && text[1] != '/')
        return err_set(err, -EINVAL, "another user's home cannot be named with ~; give its path");
    if (path_format(path, "%s/%s", *text == '/' ? "" : call->user.home, text + (*text == '~')) < 0)
        return err_sys(err, "read the path");
    path_simplify(path);
    return 0;
}
