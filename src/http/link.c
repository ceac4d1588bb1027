#include "http/link.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "base/json.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/socket.h>

#define READ_BYTES (256 * KIB)
#define LEAST_BYTES_PER_MS 16 /* that a peer must take, on the whole */

bool http_link_init(struct http_link *link, int fd, enum http_kind kind)
{
    *link = (struct http_link){.fd = fd, .watched_fd = -1, .timeout_ms = -1};
    return http_reader_init(&link->reader, kind) && set_nonblocking(fd) == 0;
}

void http_link_done(struct http_link *link)
{
    close_fd(&link->fd);
    http_reader_done(&link->reader);
    buffer_done(&link->in);
    buffer_done(&link->out);
}

static int await(const struct http_link *link, short events, uint64_t deadline_ms)
{
    struct pollfd fds[] = {{link->fd, events, 0}, {link->watched_fd, POLLRDHUP, 0}};
    int left_ms = poll_timeout(MIN(link->deadline_ms ?: NO_DEADLINE, deadline_ms));
    /* -1, which is for ever, is the largest of these. */
    int timeout_ms = (int)MIN((unsigned)left_ms, (unsigned)link->timeout_ms);

    if (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), timeout_ms)) <= 0)
        return -ETIMEDOUT;
    return fds[0].revents ? 0 : -ECANCELED;
}

static int next_event(struct http_link *link)
{
    for (;;) {
        struct cursor input = {.data = link->in.data, .len = link->in.len, .pos = link->used};
        enum http_event event = http_read(&link->reader, &input);
        link->used = input.pos;
        if (event != HTTP_MORE)
            return event == HTTP_MALFORMED ? -EBADMSG : (int)event;

        if (link->deadline_ms && clock_ms() >= link->deadline_ms)
            return -ETIMEDOUT;
        link->in.len = link->used = 0;
        uint8_t *room = buffer_reserve(&link->in, READ_BYTES);
        ssize_t n = room ? read(link->fd, room, READ_BYTES) : 0;
        if (n == 0 && link->in_body && http_read_end(&link->reader))
            return HTTP_GOT_END;
        int r = n > 0                                          ? 0
                : n < 0 && (errno == EAGAIN || errno == EINTR) ? await(link, POLLIN, NO_DEADLINE)
                                                               : -ECONNRESET;
        if (r < 0)
            return r;
        link->in.len = (size_t)MAX(n, 0);
    }
}

int http_link_read_head(struct http_link *link)
{
    struct http_head *head = &link->reader.head;
    struct cursor nothing;

    link->answered = link->chunking = false;
    link->common_headers = NULL;
    int event = next_event(link);
    if (event != HTTP_GOT_HEAD)
        return event < 0 ? event : -EBADMSG;
    link->in_body = true;
    link->owes_continue = head->method && http_is(head, "Expect", "100-continue");
    return head->method && !head->chunked && head->length == 0 ? http_link_read(link, &nothing) : 0;
}

int http_link_read(struct http_link *link, struct cursor *ret_part)
{
    if (!link->in_body)
        return 0;
    if (link->owes_continue && !link->answered) {
        buffer_printf(&link->out, "HTTP/1.1 100 Continue\r\n\r\n");
        http_link_write(link, NULL, 0);
    }
    link->owes_continue = false;
    int event = next_event(link);
    link->in_body = event != HTTP_GOT_END;
    *ret_part = link->reader.body;
    return event < 0 ? event : event == HTTP_GOT_BODY;
}

int http_link_read_all(struct http_link *link, struct buffer *body, size_t limit)
{
    struct cursor part;
    int r = link->reader.head.length > limit ? -EFBIG : 1;

    while (r > 0 && (r = http_link_read(link, &part)) > 0) {
        buffer_put(body, part.data, part.len);
        if (body->failed || body->len > limit)
            return -EFBIG;
    }
    return r;
}

/* A peer that takes a few bytes now and then would never meet the timeout of one wait. */
static uint64_t deadline_to_send(const struct http_link *link, size_t len)
{
    if (link->timeout_ms < 0)
        return NO_DEADLINE;
    return clock_ms() + (uint64_t)link->timeout_ms + len / LEAST_BYTES_PER_MS;
}

static bool send_parts(struct http_link *link, struct iovec *parts, size_t count,
                       uint64_t deadline_ms)
{
    link->failed |= link->out.failed;
    for (size_t sent = 0; !link->failed;) {
        for (; count > 0 && sent >= parts->iov_len; parts++, count--)
            sent -= parts->iov_len;
        if (count == 0)
            break;
        *parts = (struct iovec){(uint8_t *)parts->iov_base + sent, parts->iov_len - sent};
        ssize_t n = sendmsg(link->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = count},
                            MSG_NOSIGNAL);
        link->failed =
            n < 0 && ((errno != EAGAIN && errno != EINTR) || await(link, POLLOUT, deadline_ms) < 0);
        sent = (size_t)MAX(n, 0);
    }
    link->out.len = 0;
    return !link->failed;
}

bool http_link_write(struct http_link *link, const void *data, size_t len)
{
    bool framed = link->chunking && len > 0;

    if (framed)
        buffer_printf(&link->out, "%zx\r\n", len);
    struct iovec parts[] = {
        {link->out.data, link->out.len}, {(void *)data, len}, {"\r\n", framed ? 2 : 0}};
    return send_parts(link, parts, ARRAY_LEN(parts), deadline_to_send(link, link->out.len + len));
}

bool http_link_end(struct http_link *link)
{
    if (link->chunking)
        buffer_printf(&link->out, "0\r\n\r\n");
    link->chunking = false;
    return http_link_write(link, NULL, 0);
}

void http_link_begin(struct http_link *link, unsigned status, const char *type, int64_t length,
                     const char *headers)
{
    link->answered = true;
    link->chunking = length < 0;
    buffer_printf(&link->out, "HTTP/1.1 %u %s\r\n%s%s", status, status < 400 ? "OK" : "Error",
                  link->common_headers ?: "", headers);
    if (status != 204 && length >= 0)
        buffer_printf(&link->out, "Content-Length: %" PRId64 "\r\n", length);
    buffer_printf(&link->out, "Content-Type: %s\r\n%s%s\r\n", type,
                  length < 0 ? "Transfer-Encoding: chunked\r\n" : "",
                  link->in_body && status >= 400 ? "Connection: close\r\n" : "");
}

void http_link_answer(struct http_link *link, unsigned status, json_t *json, const char *headers)
{
    AUTO_FREE char *text = json ? json_dumps(json, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
    size_t len = text ? strlen(text) : 0;
    bool bodiless = str_equal(link->reader.head.method ?: "", "HEAD");

    link->failed |= json && !text;
    json_decref(json);
    http_link_begin(link, status, "application/json", (int64_t)len, headers);
    http_link_write(link, text, bodiless ? 0 : len);
}

void http_link_refuse_with(struct http_link *link, unsigned status, const char *message,
                           const char *headers)
{
    if (link->answered) /* too late: all that is left is to cut the response short */
        link->failed = true;
    else
        http_link_answer(link, status,
                         json_pack("{s:i, s:o}", "code", status, "message", json_text(message)),
                         headers);
}

void http_link_refuse(struct http_link *link, unsigned status, const char *message)
{
    http_link_refuse_with(link, status, message, "");
}

bool http_link_can_go_on(struct http_link *link)
{
    return !link->failed && !link->in_body && link->reader.head.keep_alive &&
           !link->reader.head.is_1_0;
}

bool http_link_is_stirred(const struct http_link *link)
{
    return link->used < link->in.len || poll(&(struct pollfd){link->fd, POLLIN, 0}, 1, 0) != 0;
}

char *http_query(const char *target, const char *name)
{
    for (const char *next = strchr(target, '?'); next; next = strchr(next + 1, '&')) {
        struct buffer value = {0};
        if (!str_starts(next + 1, name) || next[1 + strlen(name)] != '=')
            continue;
        const char *text = next + 2 + strlen(name);
        percent_take(&value, text, strcspn(text, "&"), true);
        /* A NUL would cut it short, and so make it another. */
        if (buffer_text(&value) && strlen((char *)value.data) == value.len)
            return (char *)value.data;
        buffer_done(&value);
    }
    return NULL;
}

bool http_path_is(const char *target, const char *path)
{
    return str_starts(target, path) && strchr("?", target[strlen(path)]);
}
