#include "remote/link_carrier.h"

#include "base/clock.h"
#include "client/ending.h"
#include "remote/far_end.h"
#include "wire/remote_link.h"
#include "wire/tunnel.h"

#include <poll.h>

#define ANSWER_MS 120000 /* a node may have to fetch the template */
#define COMPLAINT_MAX_BYTES (16 * KIB)

static int send_order(struct http_link *server, const json_t *order, struct error *err)
{
    AUTO(http_head_done) struct http_head request = {"POST", .text = strdup(REMOTE_ROUTE)};
    AUTO_FREE char *body = json_dumps(order, JSON_COMPACT);
    char length[24];

    snprintf(length, sizeof(length), "%zu", strlen(body ?: ""));
    if (!body || !request.text || !http_add(&request, "Connection", "Upgrade") ||
        !http_add(&request, "Upgrade", REMOTE_PROTOCOL) ||
        !http_add(&request, "Content-Type", "application/json") ||
        !http_add(&request, "Content-Length", length))
        return err_set(err, -ENOMEM, "out of memory");
    int r = far_end_address(&request, err);
    if (r < 0)
        return r;
    http_put_head(&server->out, &request);
    http_link_write(server, body, strlen(body)); /* if that fails, the server may have said why */
    return 0;
}

static int read_complaint(struct http_link *server, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    http_link_read_all(server, &body, COMPLAINT_MAX_BYTES);
    const char *text = buffer_text(&body) ?: "";
    json_auto_t *problem = json_is_shallow(text) ? json_loads(text, 0, NULL) : NULL;
    return err_set(err, -EIO, "%s", json_get_text(problem, "message", "the server refuses"));
}

static int attach(struct http_link *server, int link_fd, json_t *order, struct error *err)
{
    const struct http_head *response = &server->reader.head;

    int r = far_end_take(server, err);
    if (r < 0)
        return r;
    server->watched_fd = link_fd;
    server->deadline_ms = clock_ms() + ANSWER_MS;
    r = send_order(server, order, err);
    if (r < 0)
        return r;
    r = http_link_read_head(server);
    if (r == -ETIMEDOUT)
        return err_set(err, r, "%s has not answered in %d s", far_end_url(), ANSWER_MS / 1000);
    if (r < 0)
        return far_end_was_silent(err);
    r = far_end_check_answer(response, err);
    if (r < 0)
        return r;
    if (response->status != 101)
        return read_complaint(server, err);
    if (http_link_read(server, &(struct cursor){0}) != 0) /* the end of the head, and of HTTP */
        return far_end_was_silent(err);
    /* So that a later connection goes on in the task that the server has made for a receipt. */
    const char *task = http_get(response, REMOTE_TASK_HEADER);
    if (task)
        json_object_set_new(order, "task", json_text(task));
    return 0;
}

/* Returns 0 once the command has finished. */
static int carry(int link_fd, const struct http_link *server, struct error *err)
{
    const struct tunnel_order order = {
        .stream_fd = server->fd,
        .early = {server->in.data, server->in.len, server->used, false},
        .link_fd = link_fd,
        .silence_ms = REMOTE_SILENCE_MS,
    };
    AUTO(tunnel_free) struct tunnel *tunnel = NULL;

    int r = tunnel_new(&order, &tunnel, err);
    if (r < 0)
        return r;
    r = tunnel_run(tunnel, err);
    if (r == 0)
        return 0;
    r = err_wrap(err, -ESRCH, "the sandbox was lost with the connection to %s", far_end_url());
    tunnel_cut(tunnel, r, err);
    return r;
}

static bool needs_connection(uint32_t request)
{
    return request == MONITOR_REMOTE_FACTS || request == MONITOR_REMOTE_BEGIN ||
           request == MONITOR_REMOTE_RECEIPT;
}

/* Answers the next request in the server's place. */
static void refuse(int link_fd, int code, const struct error *why)
{
    AUTO_PACKET struct packet request = {0};
    AUTO_BUFFER struct buffer answer = {0};

    if (monitor_receive(link_fd, &request, TUNNEL_PACKET_MAX_BYTES) < 0 || request.fd_count == 0)
        return;
    if (request.type != MONITOR_ENDING_FIND) {
        control_send_failure(request.fds[0], code, why);
        return;
    }
    buffer_put_u32(&answer, ENDING_DISCONNECTED);
    buffer_put_u64(&answer, (uint64_t)clock_date_ms());
    packet_send(request.fds[0], MONITOR_DONE, &answer, NULL, 0);
}

void link_carrier_run(int link_fd, json_t *order)
{
    struct error loss = {"there is no connection to the server"};
    uint32_t request = 0;

    while (TEMP_FAILURE_RETRY(poll(&(struct pollfd){link_fd, POLLIN, 0}, 1, -1)) > 0 &&
           packet_peek(link_fd, &request) == 0) {
        AUTO(http_link_done) struct http_link server = {.fd = -1};
        struct error err;

        if (!needs_connection(request))
            refuse(link_fd, -ESRCH, &loss);
        else if (attach(&server, link_fd, order, &err) < 0)
            refuse(link_fd, -ECOMM, &err);
        else if (carry(link_fd, &server, &loss) == 0)
            return;
    }
}
