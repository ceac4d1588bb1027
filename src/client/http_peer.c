#include "client/http_peer.h"

#include "base/encoding.h"
#include "base/io.h"
#include "client/server_link.h"
#include "client/session_link.h"
#include "wire/control.h"
#include "wire/monitor_link.h"

#include <sys/socket.h>

#define SESSION_PATIENCE_MS 60000
#define COMPLAINT_MAX_BYTES (16 * KIB)
#define ANSWER_MAX_BYTES (64 * MIB) /* a list of a large folder */

static int dial_session(const struct http_peer *peer, enum service service, struct error *err)
{
    return session_dial(peer->home, peer->name, service, 0, err);
}

static int dial_api(const struct http_peer *peer, enum service service, struct error *err)
{
    (void)service; /* the API tells it from the path */
    int fd = home_connect(peer->home, API_SOCKET, SOCK_STREAM, 0);
    if (fd < 0)
        return err_set(err, -ENOTCONN, "no server is running in %s; start one with 'cloche serve'",
                       peer->home->path);
    return fd;
}

struct http_peer http_peer_of_session(const struct home *home, const char *session)
{
    return (struct http_peer){dial_session, home, session, .stop_fd = -1,
                              .patience_ms = SESSION_PATIENCE_MS};
}

struct http_peer http_peer_of_api(const struct home *home, const char *sandbox_id)
{
    return (struct http_peer){dial_api,       home,          sandbox_id,
                              .is_api = true, .stop_fd = -1, .patience_ms = -1};
}

struct http_target http_target(const char *before, const char *text, const char *after)
{
    AUTO_BUFFER struct buffer escaped = {0};
    struct http_target target;

    percent_put(&escaped, text, strlen(text), "");
    snprintf(target.text, sizeof(target.text), "%s%s%s", before, buffer_text(&escaped) ?: "",
             after);
    return target;
}

/* The API takes the user from where E2B's SDKs put it. */
static void put_api_headers(struct buffer *out, const struct http_peer *peer,
                            const struct http_request *request)
{
    buffer_printf(out, "Host: localhost\r\n");
    if (peer->name)
        buffer_printf(out, "E2b-Sandbox-Id: %s\r\n", http_target("", peer->name, "").text);
    if (peer->user) {
        buffer_printf(out, "Authorization: Basic ");
        base64_put(out, peer->user, strlen(peer->user));
        buffer_printf(out, "\r\n");
    }
    if (request->labels)
        buffer_printf(out, "X-Cloche-Labels: %s\r\n", request->labels);
}

static void put_head(struct buffer *out, const struct http_peer *peer,
                     const struct http_request *request, bool is_last)
{
    buffer_printf(out, "%s %s", request->method, request->target);
    /* Only the query can hold USER:GROUP, which a Dockerfile may name. */
    if (peer->user && !peer->is_api) {
        buffer_printf(out, "%cusername=", strchr(request->target, '?') ? '&' : '?');
        percent_put(out, peer->user, strlen(peer->user), "");
    }
    buffer_printf(out, " HTTP/1.1\r\n");
    if (peer->is_api)
        put_api_headers(out, peer, request);
    else if (peer->headers)
        buffer_printf(out, "%s", peer->headers);
    if (request->type)
        buffer_printf(out, "Content-Type: %s\r\nTransfer-Encoding: chunked\r\n", request->type);
    buffer_printf(out, "%s\r\n", is_last ? "Connection: close\r\n" : "");
}

int http_peer_connect_once(const struct http_peer *peer, const struct http_request *request,
                           struct error *err)
{
    AUTO_CLOSE int fd = peer->dial(peer, request->service, err);
    AUTO_BUFFER struct buffer head = {0};

    if (fd < 0)
        return fd;
    put_head(&head, peer, request, true);
    /* With less than the whole head sent, whoever gets the socket could write the rest. */
    if (head.failed || write_all(fd, head.data, head.len) < 0)
        return err_set(err, -ECONNABORTED, "the server did not answer");
    return take_fd(&fd);
}

static int connect_through_monitor(const struct http_request *request, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, request->method);
    buffer_put_str(&body, request->target);
    buffer_put_str(&body, request->type ?: "");
    buffer_put_str(&body, request->labels ?: "");
    buffer_put_u32(&body, request->labels != NULL);
    return monitor_ask_for_fd(MONITOR_API_REQUEST, &body, -1, err);
}

int http_peer_begin(const struct http_peer *peer, const struct http_request *request,
                    struct http_link *link, struct error *err)
{
    bool by_monitor = peer->is_api && monitor_is_attached();
    int fd;

    if (by_monitor)
        fd = connect_through_monitor(request, err);
    else
        fd = peer->dial(peer, request->service, err);
    if (fd < 0)
        return fd;
    if (!http_link_init(link, fd, HTTP_RESPONSES))
        return err_set(err, -ENOMEM, "out of memory");
    link->watched_fd = peer->stop_fd;
    link->timeout_ms = peer->patience_ms;
    link->deadline_ms = peer->deadline_ms;
    link->chunking = request->type != NULL;
    if (!by_monitor)
        put_head(&link->out, peer, request, false);
    return 0;
}

static int code_of_failure(int code)
{
    return code == -ETIMEDOUT || code == -ECANCELED ? code : -ECONNABORTED;
}

int http_peer_broke_off(const struct http_peer *peer, int code, struct error *err)
{
    if (peer->is_api)
        return err_set(err, code_of_failure(code), "the server's answer was cut short");
    return err_set(err, code_of_failure(code), "the sandbox broke off its answer; try again");
}

int http_peer_complains(const struct http_peer *peer, int code, const char *message,
                        struct error *err)
{
    if (peer->is_api)
        return err_set(err, code, "%s", message);
    /* A guest must not choose the code, on which our callers act. */
    return err_set(err, -EREMOTEIO, "the sandbox says: %s", message);
}

static int code_of_status(unsigned status)
{
    switch (status) {
    case 400:
        return -EINVAL;
    case 404:
        return -ENOENT;
    case 409:
        return -EEXIST;
    case 501:
        return -ENOSYS;
    default:
        return -EIO;
    }
}

static int read_complaint(const struct http_peer *peer, struct http_link *link, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    http_link_read_all(link, &text, COMPLAINT_MAX_BYTES);
    const char *whole = buffer_text(&text) ?: "";
    json_auto_t *problem = json_is_shallow(whole) ? json_loads(whole, 0, NULL) : NULL;
    const char *message = json_get_text(problem, "message", *whole ? whole : "the request failed");
    return http_peer_complains(peer, code_of_status(link->reader.head.status), message, err);
}

int http_peer_finish(const struct http_peer *peer, struct http_link *link, struct error *err)
{
    /* If the sending fails, the peer may yet have said why. */
    http_link_end(link);
    int r = http_link_read_head(link);
    if (r < 0)
        return err_set(err, code_of_failure(r), "%s",
                       peer->is_api ? "the server did not answer" : "the sandbox does not answer");
    return link->reader.head.status / 100 == 2 ? 0 : read_complaint(peer, link, err);
}

int http_peer_ask(const struct http_peer *peer, const struct http_request *request,
                  const struct buffer *body, struct http_link *link, struct error *err)
{
    if (body && body->failed)
        return err_set(err, -ENOMEM, "out of memory");
    int r = http_peer_begin(peer, request, link, err);
    if (r < 0)
        return r;
    if (body)
        http_link_write(link, body->data, body->len);
    return http_peer_finish(peer, link, err);
}

int http_peer_read_json(const struct http_peer *peer, struct http_link *link, size_t limit,
                        json_t **ret, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    int r = http_link_read_all(link, &body, limit);
    if (r < 0)
        return http_peer_broke_off(peer, r, err);
    const char *text = buffer_text(&body) ?: "";
    *ret = json_is_shallow(text) ? json_loads(text, 0, NULL) : NULL;
    return 0;
}

int http_peer_call(const struct http_peer *peer, const struct http_request *request, json_t *body,
                   json_t **ret_answer, struct error *err)
{
    AUTO_FREE char *text = body ? json_dumps(body, JSON_COMPACT) : NULL;
    struct http_request typed = *request;
    json_auto_t *unwanted = NULL;
    AUTO_HTTP_LINK(link);

    json_decref(body);
    /* json_pack() refuses such text, and so the caller has passed NULL. */
    if (!text && str_equal(request->method, "POST"))
        return err_set(err, -EINVAL, "an argument is not UTF-8 text");
    typed.type = text ? "application/json" : NULL;
    int r = http_peer_begin(peer, &typed, &link, err);
    if (r < 0)
        return r;
    if (text)
        http_link_write(&link, text, strlen(text));
    r = http_peer_finish(peer, &link, err);
    if (r < 0)
        return r;
    return http_peer_read_json(peer, &link, ANSWER_MAX_BYTES, ret_answer ?: &unwanted, err);
}
