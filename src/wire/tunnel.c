/* Pipes and stream sockets are streams of wire/mux.h, which holds up each one alone. A socket for
 * packets is a *line*, and its packets are messages. They are few, so a line that is full holds up
 * the whole tunnel. */
#include "wire/tunnel.h"

#include "base/clock.h"
#include "base/io.h"
#include "wire/control.h"
#include "wire/monitor_link.h"
#include "wire/mux.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define LINES_MAX 128
#define STREAMS_MAX 512
#define PART_BYTES (64 * KIB)
#define OUT_PAUSE_BYTES MIB /* with this much waiting for the peer, no line is read */
#define BEATS_PER_SILENCE 6
/* An id and the next are the two directions of a socket. The server's ids have this bit. */
#define SERVERS_BIT 2
#define ID_STEP 4
#define IS_PIPE (UINT64_C(1) << 32) /* beside the id, in an event of epoll */

/* The frame's id is that of a line. */
enum message {
    TUNNEL_PART = MUX_FIRST_MESSAGE, /* the next bytes of the next packet's body */
    TUNNEL_PACKET, /* u32 type, then u32 enum kind and u32 id for each of its descriptors */
    TUNNEL_SHUT,   /* no more packets will come */
    TUNNEL_BEAT,
};

enum kind {
    KIND_PACKETS,
    KIND_STREAM,
    KIND_READ_END, /* of a pipe */
    KIND_WRITE_END,
    KIND_COUNT,
};

struct line {
    int fd; /* -1 in a free slot */
    uint32_t id;
    bool is_shut_here, is_shut_there;
};

struct tunnel {
    int epoll_fd;
    int silence_ms;
    int (*may_hold)(void *context, unsigned descriptors, struct error *err);
    void *context;
    uint32_t own_id, peers_id;    /* the latest of each */
    struct line lines[LINES_MAX]; /* the first is the link */
    struct buffer body;
    struct mux mux;
};

static int broke_rules(struct error *err)
{
    return err_set(err, -EPROTO, "the other end broke the protocol");
}

static struct line *find_line(struct tunnel *tunnel, uint32_t id)
{
    for (struct line *line = tunnel->lines; line < tunnel->lines + LINES_MAX; line++) {
        if (line->fd >= 0 && line->id == id)
            return line;
    }
    return NULL;
}

/* Takes `fd`, as do the next two. */
static int add_line(struct tunnel *tunnel, uint32_t id, int fd, struct error *err)
{
    const struct timeval patience = {howmany(tunnel->silence_ms, 1000), 0};
    struct epoll_event event = {EPOLLIN, {.u64 = id}};
    struct line *line = tunnel->lines + (id != 0);
    AUTO_CLOSE int owned = fd;

    while (line->fd >= 0) {
        if (++line == tunnel->lines + LINES_MAX)
            return err_set(err, -EMFILE, "more than %d requests are open", LINES_MAX);
    }
    if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        epoll_ctl(tunnel->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        return err_sys(err, "watch a socket");
    *line = (struct line){take_fd(&owned), .id = id};
    return 0;
}

/* A mux finds that a reader has gone only when it has something to write. */
static int add_write_end(struct tunnel *tunnel, uint32_t id, int fd, struct error *err)
{
    struct epoll_event event = {EPOLLONESHOT, {.u64 = IS_PIPE | id}};

    int r = mux_add_sink(&tunnel->mux, id, fd, UINT64_MAX, err);
    if (r < 0)
        return r;
    if (epoll_ctl(tunnel->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0)
        return err_sys(err, "watch a pipe");
    return 0;
}

static int check_room(const struct tunnel *tunnel, struct error *err)
{
    unsigned held = 0;

    if (tunnel->mux.stream_end > STREAMS_MAX)
        return err_set(err, -EMFILE, "more than %d streams are open", STREAMS_MAX);
    for (size_t i = 0; i < LINES_MAX; i++)
        held += tunnel->lines[i].fd >= 0;
    for (size_t i = 0; i < tunnel->mux.stream_end; i++)
        held += tunnel->mux.streams[i].fd >= 0;
    return tunnel->may_hold ? tunnel->may_hold(tunnel->context, held + 1, err) : 0;
}

static int join(struct tunnel *tunnel, enum kind kind, uint32_t id, int fd, bool is_original,
                struct error *err)
{
    int r = check_room(tunnel, err);

    if (r < 0) {
        close(fd);
        return r;
    }
    switch (kind) {
    case KIND_PACKETS:
        return add_line(tunnel, id, fd, err);
    case KIND_STREAM:
        return mux_add_socket(&tunnel->mux, fd, id + is_original, id + !is_original, err);
    case KIND_READ_END:
        return mux_add_source(&tunnel->mux, id, fd, UINT64_MAX, err);
    default:
        return add_write_end(tunnel, id, fd, err);
    }
}

static int kind_of(int fd, struct error *err)
{
    struct stat info;
    int type = 0;

    if (fstat(fd, &info) == 0 && S_ISFIFO(info.st_mode))
        return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ? KIND_READ_END : KIND_WRITE_END;
    if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof(type)}) < 0)
        return err_set(err, -EBADF, "only pipes and sockets can go to another host");
    return type == SOCK_SEQPACKET ? KIND_PACKETS : KIND_STREAM;
}

static int send_body(struct tunnel *tunnel, uint32_t id, struct cursor body, struct error *err)
{
    for (size_t len; (len = MIN(cursor_left(&body), PART_BYTES)) > 0;) {
        const struct buffer part = {(uint8_t *)cursor_take(&body, len), .len = len};

        int r = mux_send(&tunnel->mux, TUNNEL_PART, id, &part, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int send_packet(struct tunnel *tunnel, uint32_t id, struct packet *packet, struct error *err)
{
    AUTO_BUFFER struct buffer head = {0};

    buffer_put_u32(&head, packet->type);
    for (size_t i = 0; i < packet->fd_count; i++) {
        int kind = kind_of(packet->fds[i], err);
        if (kind < 0)
            return kind;
        tunnel->own_id += ID_STEP;
        buffer_put_u32(&head, (uint32_t)kind);
        buffer_put_u32(&head, tunnel->own_id);
        int r = join(tunnel, (enum kind)kind, tunnel->own_id, take_fd(&packet->fds[i]), true, err);
        if (r < 0)
            return r;
    }
    int r = send_body(tunnel, id, packet->body, err);
    if (r < 0)
        return r;
    return mux_send(&tunnel->mux, TUNNEL_PACKET, id, &head, err);
}

static void close_if_shut(struct line *line)
{
    if (line->is_shut_here && line->is_shut_there)
        close_fd(&line->fd);
}

static int read_line(struct tunnel *tunnel, struct line *line, struct error *err)
{
    AUTO_PACKET struct packet packet = {0};

    if (monitor_receive(line->fd, &packet, TUNNEL_PACKET_MAX_BYTES) == 0)
        return send_packet(tunnel, line->id, &packet, err);
    if (errno != ECONNRESET)
        return err_sys(err, "read a packet");
    epoll_ctl(tunnel->epoll_fd, EPOLL_CTL_DEL, line->fd, NULL);
    line->is_shut_here = true;
    close_if_shut(line);
    return mux_send(&tunnel->mux, TUNNEL_SHUT, line->id, NULL, err);
}

/* Returns the half that stands for the peer's descriptor. */
static int make_pair(struct tunnel *tunnel, enum kind kind, uint32_t id, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    enum kind ours = kind;
    int r;

    if (kind == KIND_PACKETS) {
        r = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends);
    } else if (kind == KIND_STREAM) {
        r = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends);
        mux_widen(ends[0]);
        mux_widen(ends[1]);
    } else {
        r = pipe2(ends, O_CLOEXEC);
        ours = kind == KIND_READ_END ? KIND_WRITE_END : KIND_READ_END;
    }
    if (r < 0)
        return err_sys(err, "create a socket or a pipe");
    size_t theirs = kind == KIND_WRITE_END;
    r = join(tunnel, ours, id, take_fd(&ends[!theirs]), false, err);
    if (r < 0)
        return r;
    return take_fd(&ends[theirs]);
}

static int take_descriptors(struct tunnel *tunnel, struct cursor *head, struct packet *packet,
                            struct error *err)
{
    while (cursor_left(head) > 0) {
        uint32_t kind = cursor_u32(head);
        uint32_t id = cursor_u32(head);
        if (head->failed || kind >= KIND_COUNT || id != tunnel->peers_id + ID_STEP ||
            id < ID_STEP || packet->fd_count == PACKET_MAX_FDS)
            return broke_rules(err);
        tunnel->peers_id = id;
        int fd = make_pair(tunnel, (enum kind)kind, id, err);
        if (fd < 0)
            return fd;
        packet->fds[packet->fd_count++] = fd;
    }
    return 0;
}

static int deliver(struct tunnel *tunnel, const struct line *line, struct cursor *head,
                   struct error *err)
{
    AUTO_PACKET struct packet packet = {.type = cursor_u32(head)};
    const struct buffer *body = &tunnel->body;

    int r = head->failed ? broke_rules(err) : take_descriptors(tunnel, head, &packet, err);
    if (r < 0)
        return r;
    /* Only the readers that take a body in a file are ever sent so long a one. */
    __auto_type send_it =
        body->len + sizeof(packet.type) > PACKET_MAX_BYTES ? monitor_send : packet_send;
    if (send_it(line->fd, packet.type, body, packet.fds, packet.fd_count) < 0 && errno != EPIPE &&
        errno != ECONNRESET)
        return err_sys(err, "pass a packet on");
    tunnel->body.len = 0;
    return 0;
}

static int on_message(void *context, uint32_t type, uint32_t id, struct cursor *body,
                      struct error *err)
{
    struct tunnel *tunnel = context;
    struct line *line = find_line(tunnel, id);

    if (type == TUNNEL_BEAT)
        return 0;
    if (!line || line->is_shut_there)
        return broke_rules(err);
    switch (type) {
    case TUNNEL_PART:
        buffer_put(&tunnel->body, body->data, body->len);
        return tunnel->body.len > TUNNEL_PACKET_MAX_BYTES ? broke_rules(err) : 0;
    case TUNNEL_PACKET:
        return deliver(tunnel, line, body, err);
    case TUNNEL_SHUT:
        shutdown(line->fd, SHUT_WR);
        line->is_shut_there = true;
        close_if_shut(line);
        return 0;
    default:
        return broke_rules(err);
    }
}

static int attend(struct tunnel *tunnel, struct error *err)
{
    struct epoll_event event;

    if (epoll_wait(tunnel->epoll_fd, &event, 1, 0) <= 0)
        return 0;
    uint32_t id = (uint32_t)event.data.u64;
    struct line *line = find_line(tunnel, id);
    if (!(event.data.u64 & IS_PIPE))
        return line ? read_line(tunnel, line, err) : 0;
    mux_drop(&tunnel->mux, id);
    return mux_send(&tunnel->mux, MUX_RESET, id, NULL, err);
}

int tunnel_new(const struct tunnel_order *order, struct tunnel **ret, struct error *err)
{
    struct tunnel *tunnel = *ret = calloc(1, sizeof(*tunnel));

    if (!tunnel)
        return err_set(err, -ENOMEM, "out of memory");
    tunnel->silence_ms = order->silence_ms;
    tunnel->may_hold = order->may_hold;
    tunnel->context = order->context;
    tunnel->own_id = order->is_server ? SERVERS_BIT : 0;
    tunnel->peers_id = tunnel->own_id ^ SERVERS_BIT;
    for (size_t i = 0; i < LINES_MAX; i++)
        tunnel->lines[i].fd = -1;
    tunnel->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    mux_init(&tunnel->mux, fcntl(order->stream_fd, F_DUPFD_CLOEXEC, 0), on_message, tunnel);
    if (tunnel->epoll_fd < 0 || set_nonblocking(tunnel->mux.fd) < 0)
        return err_sys(err, "open a tunnel");
    if (cursor_left(&order->early) > 0)
        buffer_put(&tunnel->mux.in, order->early.data + order->early.pos,
                   cursor_left(&order->early));
    return add_line(tunnel, 0, fcntl(order->link_fd, F_DUPFD_CLOEXEC, 0), err);
}

int tunnel_run(struct tunnel *tunnel, struct error *err)
{
    const uint64_t silence_ms = (uint64_t)tunnel->silence_ms;
    uint64_t heard_ms = clock_ms(), next_beat_ms = heard_ms + silence_ms / BEATS_PER_SILENCE;
    struct mux *mux = &tunnel->mux;

    while (tunnel->lines[0].fd >= 0) {
        struct pollfd fds[] = {{mux->fd, POLLIN, 0},
                               {mux->out.len < OUT_PAUSE_BYTES ? tunnel->epoll_fd : -1, POLLIN, 0}};

        int r = mux_poll(mux, fds, ARRAY_LEN(fds), poll_timeout(next_beat_ms), err);
        if (r == 0 && fds[1].revents)
            r = attend(tunnel, err);
        if (r == -EPIPE)
            return err_set(err, r, "the other end closed it");
        if (r < 0)
            return r;
        uint64_t now = clock_ms();
        if (fds[0].revents)
            heard_ms = now;
        if (now - heard_ms > silence_ms)
            return err_set(err, -ETIMEDOUT, "nothing came for %d s", tunnel->silence_ms / 1000);
        if (now >= next_beat_ms) {
            mux_send(mux, TUNNEL_BEAT, 0, NULL, err);
            next_beat_ms = now + silence_ms / BEATS_PER_SILENCE;
        }
    }
    /* The peer has shut its side, and so waits for nothing but this. */
    mux_poll(mux, NULL, 0, 0, err);
    return 0;
}

void tunnel_cut(struct tunnel *tunnel, int code, const struct error *failure)
{
    for (struct line *line = tunnel->lines; line < tunnel->lines + LINES_MAX; line++) {
        if (line->fd >= 0 && line->id != 0 && set_nonblocking(line->fd) == 0)
            control_send_failure(line->fd, code, failure);
        close_fd(&line->fd);
    }
}

void tunnel_free(struct tunnel **tunnel)
{
    struct tunnel *freed = *tunnel;

    if (!freed)
        return;
    for (size_t i = 0; i < LINES_MAX; i++)
        close_fd(&freed->lines[i].fd);
    mux_done(&freed->mux);
    close_fd(&freed->epoll_fd);
    buffer_done(&freed->body);
    free(freed);
    *tunnel = NULL;
}
