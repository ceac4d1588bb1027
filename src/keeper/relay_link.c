#include "keeper/relay_link.h"

#include "base/clock.h"
#include "base/packet.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/socket.h>

#define MAX_EXTRA_FDS 5
/* Above all that an honest relay can be owed at once, for its calls, dials and connections. */
#define QUEUE_MAX_LENGTH 4096
/* The keeper's own time is charged to no sandbox, so a relay can take only so much of it. */
#define PERIOD_MS 100
#define REQUESTS_PER_PERIOD 500
#define REQUESTS_AT_ONCE 32

#define PHASES_LIVE (PHASE_STARTING | PHASE_SERVING | PHASE_PARKED)

static const struct request_rule {
    enum relay_request type;
    unsigned allowed; /* the phases in which it is handled */
    unsigned late;    /* those in which it can have crossed an order, and is dropped unread */
    size_t max_bytes;
} rules[] = {
    {RELAY_READY, PHASES_LIVE, PHASE_HALTED, 4},
    {RELAY_LOST, PHASES_LIVE, PHASE_HALTED, 8 + RELAY_TEXT_BYTES},
    {RELAY_SHED_DONE, PHASE_SERVING | PHASE_PARKED, PHASE_HALTED, 4},
    {RELAY_ANSWERED, PHASE_SERVING | PHASE_PARKED, PHASE_HALTED, 16},
    {RELAY_FINISHED, PHASE_SERVING | PHASE_PARKED | PHASE_HALTED, 0, 8},
    {RELAY_CONNECT, PHASE_SERVING, PHASE_HALTED, 16 + 2 * RELAY_TEXT_BYTES},
    {RELAY_REFUSED, PHASE_SERVING, PHASE_HALTED, 8 + RELAY_TEXT_BYTES},
    {RELAY_UNLISTED, PHASE_SERVING | PHASE_PARKED, PHASE_HALTED, 4},
    {RELAY_DIALS_CLOSED, PHASE_SERVING | PHASE_PARKED, PHASE_HALTED, 4},
};

struct queued_order {
    STAILQ_ENTRY(queued_order) next;
    enum relay_order type;
    struct buffer body;
    int fds[PACKET_MAX_FDS];
    size_t fd_count;
};

void relay_link_init(struct relay_link *link, relay_request_fn on_request, void *context)
{
    *link = (struct relay_link){
        .fd = -1,
        .process = RELAY_JAIL_NONE,
        .phase = PHASE_STARTING,
        .on_request = on_request,
        .context = context,
    };
    STAILQ_INIT(&link->queue);
}

static void drop_first_order(struct relay_link *link)
{
    struct queued_order *order = STAILQ_FIRST(&link->queue);

    STAILQ_REMOVE_HEAD(&link->queue, next);
    link->queue_length--;
    close_fds(order->fds, order->fd_count);
    buffer_done(&order->body);
    free(order);
}

void relay_link_close(struct relay_link *link)
{
    jail_kill(&link->process.jail);
    close_fd(&link->fd);
    while (link->queue_length > 0)
        drop_first_order(link);
}

static void note_failure(struct relay_link *link, int code, const struct error *err)
{
    if (link->failure_code == 0) {
        link->failure_code = code;
        link->failure = *err;
    }
}

static void fail(struct relay_link *link, int code, const struct error *err)
{
    note_failure(link, code, err);
    relay_link_close(link);
}

static int enqueue(struct relay_link *link, enum relay_order type, const struct buffer *body,
                   const int *fds, size_t fd_count, struct error *err)
{
    if (link->queue_length == QUEUE_MAX_LENGTH)
        return err_set(err, -EPROTO, "its relay does not read what it is sent");
    struct queued_order *order = calloc(1, sizeof(*order));
    if (!order)
        return err_set(err, -ENOMEM, "out of memory");
    STAILQ_INSERT_TAIL(&link->queue, order, next);
    link->queue_length++;

    order->type = type;
    if (body) {
        buffer_put(&order->body, body->data, body->len);
        order->body.failed |= body->failed;
    }
    for (; order->fd_count < fd_count; order->fd_count++) {
        order->fds[order->fd_count] = fcntl(fds[order->fd_count], F_DUPFD_CLOEXEC, 0);
        if (order->fds[order->fd_count] < 0)
            return err_sys(err, "hold a descriptor for the sandbox's relay");
    }
    return 0;
}

/* Returns -EAGAIN if the socket is full. That the relay has gone is left for the next read to find,
 * after its last words. */
static int send_order(const struct relay_link *link, enum relay_order type,
                      const struct buffer *body, const int *fds, size_t fd_count, struct error *err)
{
    if (packet_send(link->fd, type, body, fds, fd_count) == 0 || errno == EPIPE ||
        errno == ECONNRESET)
        return 0;
    return err_sys(err, "write to the sandbox's relay");
}

void relay_link_order(struct relay_link *link, enum relay_order type, const struct buffer *body,
                      const int *fds, size_t fd_count)
{
    struct error err;
    int r = -EAGAIN;

    if (link->fd < 0)
        return;
    if (link->queue_length == 0)
        r = send_order(link, type, body, fds, fd_count, &err);
    if (r == -EAGAIN)
        r = enqueue(link, type, body, fds, fd_count, &err);
    if (r < 0)
        fail(link, r, &err);
}

int relay_link_tell(struct relay_link *link, enum message_type type, uint32_t id,
                    const struct buffer *body, struct error *err)
{
    AUTO_BUFFER struct buffer order = {0};

    if (body && (body->failed || body->len > MUX_MAX_PAYLOAD))
        return err_set(err, -EMSGSIZE, "a message does not fit in a frame");
    buffer_put_u32(&order, type);
    buffer_put_u32(&order, id);
    if (body)
        buffer_put(&order, body->data, body->len);
    relay_link_order(link, RELAY_SEND, &order, NULL, 0);
    return 0;
}

static int send_queued(struct relay_link *link, struct error *err)
{
    while (link->queue_length > 0) {
        const struct queued_order *order = STAILQ_FIRST(&link->queue);
        int r = send_order(link, order->type, &order->body, order->fds, order->fd_count, err);
        if (r < 0)
            return r == -EAGAIN ? 0 : r;
        drop_first_order(link);
    }
    return 0;
}

const char *relay_link_take_text(struct cursor *body)
{
    const char *text = cursor_str(body);

    for (size_t i = 0; text[i]; i++)
        body->failed |= text[i] < ' ' || text[i] > '~' || i + 1 >= RELAY_TEXT_BYTES;
    return body->failed ? "" : text;
}

/* The link stays open, for the output that the relay still holds. */
static int on_lost(struct relay_link *link, struct cursor *body, struct error *err)
{
    uint32_t number = cursor_u32(body);
    const char *text = relay_link_take_text(body);

    if (!cursor_finished(body))
        return err_set(err, -EPROTO, "its relay's request %u is malformed", RELAY_LOST);
    /* Any other code could pass for a finding of the keeper's own, such as -ENOMEM. */
    int code = number == EPIPE || number == EPROTO ? -(int)number : -ECONNRESET;
    note_failure(link, err_set(err, code, "%s", text), err);
    return 0;
}

static int handle(struct relay_link *link, uint32_t type, struct cursor *body, struct error *err)
{
    const struct request_rule *rule = rules;

    while (rule < rules + ARRAY_LEN(rules) && rule->type != type)
        rule++;
    if (rule == rules + ARRAY_LEN(rules) || !((rule->allowed | rule->late) & link->phase))
        return err_set(err, -EPROTO, "its relay's request %u came out of turn", type);
    if (cursor_left(body) > rule->max_bytes)
        return err_set(err, -EPROTO, "its relay's request %u is too long", type);
    if (rule->late & link->phase)
        return 0;
    if (type == RELAY_LOST)
        return on_lost(link, body, err);
    return link->on_request(link->context, type, body, err);
}

/* Returns -EAGAIN if there is none. */
static int take_request(struct relay_link *link, struct error *err)
{
    uint8_t bytes[RELAY_REQUEST_BYTES]; /* more than any rule allows, so a cut one is refused */

    ssize_t n = recv(link->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (n < 0 && errno == ECONNRESET) /* it left orders unread; its last words come next */
        n = recv(link->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
    if (n < 0)
        return err_sys(err, "hear from the sandbox's relay");
    if (n == 0 && cgroup_oom_kills(&link->process.cgroup) > 0)
        return err_set(err, -ENOMEM, "the sandbox ran out of memory; raise --memory");
    if (n == 0)
        return err_set(err, -ECONNRESET, "the sandbox's relay has stopped");

    struct cursor body = cursor_over(bytes, (size_t)n);
    uint32_t type = cursor_u32(&body);
    link->requests_in_period++;
    return handle(link, type, &body, err);
}

static int failure(const struct relay_link *link, struct error *err)
{
    if (link->failure_code == 0 || link->phase == PHASE_HALTED)
        return 0;
    *err = link->failure;
    return link->failure_code;
}

static int exchange(struct relay_link *link, struct error *err)
{
    int r = send_queued(link, err);

    for (int i = 0; r == 0 && i < REQUESTS_AT_ONCE && link->fd >= 0; i++) {
        r = take_request(link, err);
        /* After a loss the caller halts the guest, and what follows belongs to that phase. */
        if (r == 0 && failure(link, err) < 0)
            break;
    }
    return r == -EAGAIN ? 0 : r;
}

static bool has_used_its_share(struct relay_link *link)
{
    uint64_t now = clock_ms();

    if (now >= link->period_end_ms) {
        link->period_end_ms = now + PERIOD_MS;
        link->requests_in_period = 0;
    }
    return link->requests_in_period >= REQUESTS_PER_PERIOD;
}

int relay_link_poll(struct relay_link *link, struct pollfd *extra, size_t extra_count,
                    uint64_t deadline_ms, struct error *err)
{
    struct pollfd fds[1 + MAX_EXTRA_FDS] = {{link->fd, POLLIN, 0}};

    assert(extra_count <= MAX_EXTRA_FDS);
    int r = failure(link, err);
    if (r < 0)
        return r;
    if (link->queue_length > 0)
        fds[0].events |= POLLOUT;
    if (has_used_its_share(link)) {
        fds[0].fd = -1;
        deadline_ms = MIN(deadline_ms, link->period_end_ms);
    }
    for (size_t i = 0; i < extra_count; i++)
        fds[1 + i] = (struct pollfd){extra[i].fd, extra[i].events, 0};

    if (poll(fds, 1 + extra_count, poll_timeout(deadline_ms)) < 0 && errno != EINTR)
        return err_sys(err, "wait for the sandbox's relay");
    for (size_t i = 0; i < extra_count; i++)
        extra[i].revents = fds[1 + i].revents;
    r = fds[0].revents ? exchange(link, err) : 0;
    if (r < 0)
        fail(link, r, err);
    return failure(link, err);
}
