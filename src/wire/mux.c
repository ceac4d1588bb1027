#include "wire/mux.h"

#include "base/io.h"

#include <sys/socket.h>

/* Several frames at once. */
#define READ_BYTES (4 * MUX_MAX_PAYLOAD)
/* With this much waiting for the channel, sources are left unread. */
#define OUT_PAUSE_BYTES (512 * KIB)
/* Only a peer that makes us talk and never listens can get this far. */
#define OUT_MAX_BYTES (8 * MIB)

void mux_init(struct mux *mux, int fd, mux_message_fn on_message, void *context)
{
    memset(mux, 0, offsetof(struct mux, streams));
    mux->fd = fd;
    mux->on_message = on_message;
    mux->context = context;
}

static void stream_close(struct mux_stream *stream)
{
    if (stream->is_half && stream->fd >= 0)
        shutdown(stream->fd, stream->is_sink ? SHUT_WR : SHUT_RD);
    close_fd(&stream->fd);
    buffer_done(&stream->pending);
}

void mux_drop_all(struct mux *mux)
{
    for (size_t i = 0; i < mux->stream_end; i++)
        stream_close(&mux->streams[i]);
}

void mux_done(struct mux *mux)
{
    mux_drop_all(mux);
    close_fd(&mux->fd);
    buffer_done(&mux->in);
    buffer_done(&mux->out);
}

void mux_hang_up(struct mux *mux)
{
    close_fd(&mux->fd);
    mux->is_paused = false;
    for (size_t i = 0; i < mux->stream_end; i++) {
        struct mux_stream *stream = &mux->streams[i];
        stream->ended = true;
        if (stream->pending.len == 0)
            stream_close(stream);
    }
}

static void queue_header(struct mux *mux, uint32_t type, uint32_t id, size_t len)
{
    buffer_put_u32(&mux->out, (uint32_t)len);
    buffer_put_u32(&mux->out, type);
    buffer_put_u32(&mux->out, id);
}

static void queue_frame(struct mux *mux, uint32_t type, uint32_t id, const void *data, size_t len)
{
    queue_header(mux, type, id, len);
    buffer_put(&mux->out, data, len);
}

int mux_send(struct mux *mux, uint32_t type, uint32_t id, const struct buffer *body,
             struct error *err)
{
    if (body && (body->failed || body->len > MUX_MAX_PAYLOAD))
        return err_set(err, -EMSGSIZE, "a message does not fit in a frame");
    queue_frame(mux, type, id, body ? body->data : NULL, body ? body->len : 0);
    return 0;
}

static struct mux_stream *find_stream(struct mux *mux, uint32_t id)
{
    return (struct mux_stream *)mux_find(mux, id);
}

const struct mux_stream *mux_find(const struct mux *mux, uint32_t id)
{
    for (size_t i = 0; i < mux->stream_end; i++) {
        if (mux->streams[i].fd >= 0 && mux->streams[i].id == id)
            return &mux->streams[i];
    }
    return NULL;
}

void mux_drop(struct mux *mux, uint32_t id)
{
    struct mux_stream *stream = find_stream(mux, id);

    if (stream)
        stream_close(stream);
}

static int add_stream(struct mux *mux, uint32_t id, int fd, uint64_t limit, bool is_sink,
                      struct error *err)
{
    AUTO_CLOSE int owned = fd;
    size_t slot = 0;

    if (set_nonblocking(fd) < 0)
        return err_sys(err, "open stream %u", id);
    if (mux_find(mux, id))
        return err_set(err, -EEXIST, "stream %u is already open", id);
    while (slot < mux->stream_end && mux->streams[slot].fd >= 0)
        slot++;
    if (slot == MUX_MAX_STREAMS)
        return err_set(err, -EMFILE, "more than %d streams are open", MUX_MAX_STREAMS);
    mux->stream_end = MAX(mux->stream_end, slot + 1);
    mux->streams[slot] = (struct mux_stream){
        .fd = take_fd(&owned),
        .id = id,
        .is_sink = is_sink,
        .allowance = limit,
        .credit = MUX_WINDOW,
    };
    return 0;
}

int mux_add_source(struct mux *mux, uint32_t id, int fd, uint64_t limit, struct error *err)
{
    return add_stream(mux, id, fd, limit, false, err);
}

int mux_add_sink(struct mux *mux, uint32_t id, int fd, uint64_t limit, struct error *err)
{
    return add_stream(mux, id, fd, limit, true, err);
}

void mux_widen(int fd)
{
    /* Half a window, which the kernel doubles. The first is for root, and passes the host's
     * maximum. */
    const int bytes = MUX_WINDOW / 2;

    if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)) < 0)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}

int mux_add_socket(struct mux *mux, int fd, uint32_t source_id, uint32_t sink_id, struct error *err)
{
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    int r = mux_add_source(mux, source_id, fd, UINT64_MAX, err);
    if (r < 0)
        return r;
    r = mux_add_sink(mux, sink_id, take_fd(&copy), UINT64_MAX, err);
    if (r < 0)
        mux_drop(mux, source_id);
    else
        find_stream(mux, source_id)->is_half = find_stream(mux, sink_id)->is_half = true;
    return r;
}

static void read_source(struct mux *mux, struct mux_stream *stream)
{
    size_t want = stream->ended ? MUX_MAX_PAYLOAD : MIN(MUX_MAX_PAYLOAD, stream->credit);
    uint8_t *frame = buffer_reserve(&mux->out, MUX_HEADER_BYTES + want);

    /* Straight to where the frame's payload will be. */
    ssize_t n = frame ? read(stream->fd, frame + MUX_HEADER_BYTES, want) : 0;
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        return;

    if (!stream->ended) {
        size_t len = MIN((size_t)MAX(n, 0), stream->allowance);
        if (len > 0) {
            queue_header(mux, MUX_DATA, stream->id, len);
            mux->out.len += len;
        }
        stream->credit -= len;
        stream->allowance -= len;
        stream->ended = n <= 0 || stream->allowance == 0;
        if (stream->ended && mux->on_source_end)
            mux->on_source_end(mux->context, stream);
        if (stream->ended)
            queue_frame(mux, MUX_END, stream->id, NULL, 0);
    }
    if (n <= 0)
        stream_close(stream);
}

static void write_sink(struct mux *mux, struct mux_stream *stream)
{
    struct buffer *pending = &stream->pending;

    ssize_t n = pending->len > 0 ? write(stream->fd, pending->data, pending->len) : 0;
    if (n < 0 && errno != EAGAIN && errno != EINTR) {
        queue_frame(mux, MUX_RESET, stream->id, NULL, 0);
        stream_close(stream);
        return;
    }
    buffer_consume(pending, (size_t)MAX(n, 0));

    size_t freed = MUX_WINDOW - stream->credit - pending->len;
    if (stream->ended) {
        if (pending->len == 0)
            stream_close(stream);
    } else if (freed >= MUX_WINDOW / 4) {
        uint32_t grant = htole32((uint32_t)freed);
        queue_frame(mux, MUX_CREDIT, stream->id, &grant, sizeof(grant));
        stream->credit += freed;
    }
}

/* Most often the sink takes it all, and nothing is copied. */
static bool deliver(struct mux *mux, struct mux_stream *stream, const uint8_t *data, size_t len)
{
    ssize_t n = stream->pending.len == 0 ? write(stream->fd, data, len) : 0;
    size_t taken = (size_t)MAX(n, 0);

    buffer_put(&stream->pending, data + taken, len - taken);
    if (stream->pending.failed)
        return false;
    write_sink(mux, stream);
    return true;
}

/* Returns whether the frame was within the rules. */
static bool take_stream_frame(struct mux *mux, uint32_t type, uint32_t id, struct cursor *body)
{
    struct mux_stream *stream = find_stream(mux, id);
    size_t len = cursor_left(body);

    if (type < MUX_DATA || type > MUX_RESET)
        return false;
    if (!stream)
        return true; /* it crossed our own end of the stream on its way here */
    if (stream->is_sink != (type == MUX_DATA || type == MUX_END))
        return false;

    switch (type) {
    case MUX_DATA:
        if (stream->ended || len == 0 || len > stream->credit || len > stream->allowance)
            return false;
        stream->credit -= len;
        stream->allowance -= len;
        if (!deliver(mux, stream, cursor_take(body, len), len))
            return false;
        break;
    case MUX_END:
        stream->ended = true;
        write_sink(mux, stream);
        break;
    case MUX_CREDIT:
        stream->credit += cursor_u32(body);
        if (stream->credit > MUX_WINDOW)
            return false;
        break;
    default:
        stream_close(stream);
    }
    return cursor_finished(body);
}

static int read_channel(struct mux *mux, struct error *err)
{
    uint8_t *room = buffer_reserve(&mux->in, READ_BYTES);
    if (!room)
        return err_set(err, -ENOMEM, "out of memory");

    ssize_t n = read(mux->fd, room, READ_BYTES);
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (n <= 0)
        return err_set(err, -EPIPE, "the channel closed");
    mux->in.len += (size_t)n;

    struct cursor frames = cursor_over(mux->in.data, mux->in.len);
    size_t used = 0;
    while (cursor_left(&frames) >= MUX_HEADER_BYTES) {
        uint32_t len = cursor_u32(&frames);
        uint32_t type = cursor_u32(&frames);
        uint32_t id = cursor_u32(&frames);
        if (len > MUX_MAX_PAYLOAD)
            return err_set(err, -EPROTO, "a frame of %u bytes is too large", len);
        if (len > cursor_left(&frames))
            break;

        struct cursor body = cursor_over(cursor_take(&frames, len), len);
        used = frames.pos;
        if (type >= MUX_FIRST_MESSAGE) {
            int r = mux->on_message(mux->context, type, id, &body, err);
            if (r < 0)
                return r;
        } else if (!take_stream_frame(mux, type, id, &body)) {
            return err_set(err, -EPROTO, "a frame of type %u is not valid on stream %u", type, id);
        }
    }
    buffer_consume(&mux->in, used);
    return 0;
}

static int write_channel(struct mux *mux, struct error *err)
{
    if (mux->fd < 0) /* or what broke the channel would fail every later poll too */
        mux->out = (struct buffer){mux->out.data, .capacity = mux->out.capacity};
    if (mux->out.failed || mux->out.len > OUT_MAX_BYTES)
        return err_set(err, -EPROTO, "the peer does not read what it is sent");
    if (mux->out.len == 0)
        return 0;

    ssize_t n = write(mux->fd, mux->out.data, mux->out.len);
    if (n >= 0)
        buffer_consume(&mux->out, (size_t)n);
    else if (errno != EAGAIN && errno != EINTR)
        mux->out.len = 0; /* reading finds the end of the channel, after the peer's last frames */
    return 0;
}

static short stream_interest(const struct mux *mux, const struct mux_stream *stream)
{
    if (stream->fd < 0 || mux->is_paused)
        return 0;
    if (stream->is_sink)
        return stream->pending.len > 0 ? POLLOUT : 0;
    return stream->ended || (stream->credit > 0 && mux->out.len < OUT_PAUSE_BYTES) ? POLLIN : 0;
}

int mux_poll(struct mux *mux, struct pollfd *extra, size_t extra_count, int timeout_ms,
             struct error *err)
{
    struct pollfd fds[MUX_MAX_STREAMS + 1 + MUX_MAX_EXTRA_FDS];
    struct mux_stream *polled[MUX_MAX_STREAMS];
    size_t count = 0;

    int r = write_channel(mux, err);
    if (r < 0)
        return r;

    for (size_t i = 0; i < mux->stream_end; i++) {
        short events = stream_interest(mux, &mux->streams[i]);
        if (events) {
            polled[count] = &mux->streams[i];
            fds[count++] = (struct pollfd){.fd = mux->streams[i].fd, .events = events};
        }
    }
    struct pollfd *channel = &fds[count];
    *channel = (struct pollfd){.fd = mux->fd, .events = mux->out.len ? POLLIN | POLLOUT : POLLIN};
    for (size_t i = 0; i < extra_count; i++)
        channel[1 + i] = (struct pollfd){.fd = extra[i].fd, .events = extra[i].events};

    if (poll(fds, count + 1 + extra_count, timeout_ms) < 0 && errno != EINTR)
        return err_sys(err, "poll the channel");
    for (size_t i = 0; i < extra_count; i++)
        extra[i].revents = channel[1 + i].revents;

    /* Streams go first: a frame from the channel may close one and let another take its slot. */
    mux->turn++;
    for (size_t step = 0; step < count; step++) {
        size_t i = (mux->turn + step) % count;
        if (fds[i].revents && stream_interest(mux, polled[i]))
            (polled[i]->is_sink ? write_sink : read_source)(mux, polled[i]);
    }
    return channel->revents & ~POLLOUT ? read_channel(mux, err) : 0;
}
