#include "wire/mux.h"

#include "base/io.h"

#include <sys/socket.h>

/* Several frames at once. */
#define READ_BYTES (4 * MUX_MAX_PAYLOAD)
/* With this much waiting for the channel, sources are left unread. */
#define OUT_PAUSE_BYTES (512 * KIB)
/* Only a peer that makes us talk and never listens can get this far. */
#define OUT_MAX_BYTES (8 * MIB)
/* A stream that moves this much at once is busy. */
#define BULK_BYTES (32 * KIB)
#define WIDE_PIPE_BYTES (256 * KIB)
/* A pipe counts against its user's allowance even while it is empty. */
#define CONDUIT_IDLE_MS 100

void mux_init(struct mux *mux, int fd, mux_message_fn on_message, void *context)
{
    memset(mux, 0, offsetof(struct mux, streams));
    mux->fd = fd;
    mux->on_message = on_message;
    mux->context = context;
    mux->conduit[0] = mux->conduit[1] = -1;
}

void mux_allow_splicing(struct mux *mux)
{
    mux->may_splice = true;
}

static void stream_close(struct mux_stream *stream)
{
    if (stream->is_half && stream->fd >= 0)
        shutdown(stream->fd, stream->is_sink ? SHUT_WR : SHUT_RD);
    close_fd(&stream->fd);
    free(stream->pending.data);
    stream->pending = (struct mux_backlog){0};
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
    close_pair(&mux->conduit);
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

static void put_header(struct buffer *out, uint32_t type, uint32_t id, size_t len)
{
    buffer_put_u32(out, (uint32_t)len);
    buffer_put_u32(out, type);
    buffer_put_u32(out, id);
}

static void queue_frame(struct mux *mux, uint32_t type, uint32_t id, const void *data, size_t len)
{
    put_header(&mux->out, type, id, len);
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

void mux_widen_pipe(int fd)
{
    int bytes = fcntl(fd, F_GETPIPE_SZ);

    if (bytes > 0 && bytes < (int)WIDE_PIPE_BYTES)
        fcntl(fd, F_SETPIPE_SZ, (int)WIDE_PIPE_BYTES);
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

static void note_bulk(struct mux_stream *stream, size_t len)
{
    stream->is_busy = len >= BULK_BYTES;
    if (stream->is_busy && !stream->is_wide)
        mux_widen_pipe(stream->fd);
    stream->is_wide |= stream->is_busy;
}

static bool open_conduit(struct mux *mux)
{
    if (mux->may_splice && mux->conduit[0] < 0 && pipe2(mux->conduit, O_NONBLOCK | O_CLOEXEC) == 0)
        mux_widen_pipe(mux->conduit[0]);
    return mux->conduit[0] >= 0;
}

static ssize_t splice_now(int from, int to, size_t len)
{
    return splice(from, NULL, to, NULL, len, SPLICE_F_NONBLOCK);
}

/* Moves what `fd` will take of the `len` bytes in the conduit, and appends the rest to `rest`. */
static void empty_conduit(struct mux *mux, size_t len, int fd, struct buffer *rest)
{
    ssize_t n = fd >= 0 ? splice_now(mux->conduit[0], fd, len) : 0;
    size_t left = len - (size_t)MAX(n, 0);

    if (left == 0)
        return;
    uint8_t *room = buffer_reserve(rest, left);
    if (room && read(mux->conduit[0], room, left) == (ssize_t)left)
        rest->len += left;
    else
        rest->failed = true;
}

static void flush(struct mux *mux)
{
    ssize_t n = write(mux->fd, mux->out.data, mux->out.len);

    if (n >= 0)
        buffer_consume(&mux->out, (size_t)n);
    else if (errno != EAGAIN && errno != EINTR)
        mux->out.len = 0; /* reading finds the end of the channel, after the peer's last frames */
}

/* Each of these two makes one frame, and returns what read() would. */
static ssize_t send_by_splice(struct mux *mux, const struct mux_stream *stream, size_t want)
{
    ssize_t n = splice_now(stream->fd, mux->conduit[1], want);

    if (n > 0) {
        put_header(&mux->out, MUX_DATA, stream->id, (size_t)n);
        flush(mux);
        empty_conduit(mux, (size_t)n, mux->out.len == 0 ? mux->fd : -1, &mux->out);
    }
    return n;
}

static ssize_t send_by_copy(struct mux *mux, const struct mux_stream *stream, size_t want)
{
    uint8_t *frame = buffer_reserve(&mux->out, MUX_HEADER_BYTES + want);

    /* Straight to where the frame's payload will be. */
    ssize_t n = frame ? read(stream->fd, frame + MUX_HEADER_BYTES, want) : 0;
    if (n > 0 && !stream->ended) {
        put_header(&mux->out, MUX_DATA, stream->id, (size_t)n);
        mux->out.len += (size_t)n;
    }
    return n;
}

/* Returns whether it is likely to have more. */
static bool read_source(struct mux *mux, struct mux_stream *stream)
{
    size_t want = MUX_MAX_PAYLOAD;

    if (!stream->ended)
        want = MIN(MIN(want, stream->credit), stream->allowance);
    ssize_t n = 0;
    if (stream->is_busy && !stream->ended && open_conduit(mux))
        n = send_by_splice(mux, stream, want);
    if (n <= 0 && want > 0) /* splice() also stops for good at TCP's urgent data */
        n = send_by_copy(mux, stream, want);
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        return false;

    size_t len = (size_t)MAX(n, 0);
    if (!stream->ended) {
        stream->credit -= len;
        stream->allowance -= len;
        stream->ended = n <= 0 || stream->allowance == 0;
        if (stream->ended && mux->on_source_end)
            mux->on_source_end(mux->context, stream);
        if (stream->ended)
            queue_frame(mux, MUX_END, stream->id, NULL, 0);
    }
    note_bulk(stream, len);
    if (n <= 0 && want > 0)
        stream_close(stream);
    return len == MUX_MAX_PAYLOAD && !stream->ended;
}

/* The credit ensures that there is room. */
static bool backlog_put(struct mux_backlog *backlog, const uint8_t *data, size_t len)
{
    size_t end = (backlog->start + backlog->len) % MUX_WINDOW, first = MIN(len, MUX_WINDOW - end);

    if (len == 0)
        return true;
    backlog->data = backlog->data ?: malloc(MUX_WINDOW);
    if (!backlog->data)
        return false;
    memcpy(backlog->data + end, data, first);
    memcpy(backlog->data, data + first, len - first);
    backlog->len += len;
    return true;
}

static ssize_t backlog_write(struct mux_backlog *backlog, int fd)
{
    if (backlog->len == 0)
        return 0;
    ssize_t n =
        write(fd, backlog->data + backlog->start, MIN(backlog->len, MUX_WINDOW - backlog->start));
    if (n > 0) {
        backlog->len -= (size_t)n;
        backlog->start = backlog->len > 0 ? (backlog->start + (size_t)n) % MUX_WINDOW : 0;
    }
    return n;
}

static void write_sink(struct mux *mux, struct mux_stream *stream)
{
    struct mux_backlog *pending = &stream->pending;

    if (backlog_write(pending, stream->fd) < 0 && errno != EAGAIN && errno != EINTR) {
        queue_frame(mux, MUX_RESET, stream->id, NULL, 0);
        stream_close(stream);
        return;
    }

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
    note_bulk(stream, len);
    ssize_t n = stream->pending.len == 0 ? write(stream->fd, data, len) : 0;
    size_t taken = (size_t)MAX(n, 0);

    if (!backlog_put(&stream->pending, data + taken, len - taken))
        return false;
    write_sink(mux, stream);
    return true;
}

/* Returns whether the sink may be sent that much. */
static bool charge(struct mux_stream *stream, size_t len)
{
    if (stream->ended || len == 0 || len > stream->credit || len > stream->allowance)
        return false;
    stream->credit -= len;
    stream->allowance -= len;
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
        if (!charge(stream, len) || !deliver(mux, stream, cursor_take(body, len), len))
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

struct header {
    uint32_t len, type, id;
};

static struct header take_header(struct cursor *frames)
{
    struct header header;

    header.len = cursor_u32(frames);
    header.type = cursor_u32(frames);
    header.id = cursor_u32(frames);
    return header;
}

/* Data is passed on as it comes. What is missing of its frame is then awaited as a shorter one. */
static void await_rest(struct mux *mux, struct header header, size_t taken)
{
    mux->in.len = 0;
    if (taken < header.len)
        put_header(&mux->in, MUX_DATA, header.id, header.len - taken);
}

static int refuse_frame(struct header header, struct error *err)
{
    return err_set(err, -EPROTO, "a frame of type %u is not valid on stream %u", header.type,
                   header.id);
}

static int take_frames(struct mux *mux, struct error *err)
{
    struct cursor frames = cursor_over(mux->in.data, mux->in.len);
    size_t used = 0;

    while (cursor_left(&frames) >= MUX_HEADER_BYTES) {
        const struct header header = take_header(&frames);
        size_t len = MIN(header.len, cursor_left(&frames));
        if (header.len > MUX_MAX_PAYLOAD)
            return err_set(err, -EPROTO, "a frame of %u bytes is too large", header.len);
        if (header.type == MUX_DATA && header.len >= BULK_BYTES)
            mux->expects_bulk = true;
        if (len < header.len && (header.type != MUX_DATA || len == 0))
            break;

        struct cursor body = cursor_over(cursor_take(&frames, len), len);
        used = frames.pos;
        if (header.type >= MUX_FIRST_MESSAGE) {
            int r = mux->on_message(mux->context, header.type, header.id, &body, err);
            if (r < 0)
                return r;
        } else if (!take_stream_frame(mux, header.type, header.id, &body)) {
            return refuse_frame(header, err);
        }
        if (len < header.len) {
            await_rest(mux, header, len);
            return 0;
        }
    }
    buffer_consume(&mux->in, used);
    return 0;
}

/* If the channel's next bytes are data that can go straight to a sink, this returns 1 once it has
 * moved those that have come. */
static int receive_by_splice(struct mux *mux, struct error *err)
{
    struct cursor frames = cursor_over(mux->in.data, mux->in.len);
    const struct header header = take_header(&frames);
    AUTO_BUFFER struct buffer rest = {0};

    if (!cursor_finished(&frames) || header.type != MUX_DATA || header.len < BULK_BYTES)
        return 0;
    struct mux_stream *stream = find_stream(mux, header.id);
    if (!stream || !stream->is_sink || stream->pending.len > 0 || !open_conduit(mux))
        return 0;
    ssize_t n = splice_now(mux->fd, mux->conduit[1], header.len);
    if (n <= 0)
        return 0;
    if (!charge(stream, (size_t)n))
        return refuse_frame(header, err);
    note_bulk(stream, (size_t)n);
    empty_conduit(mux, (size_t)n, stream->fd, &rest);
    if (rest.failed || !backlog_put(&stream->pending, rest.data, rest.len))
        return err_set(err, -ENOMEM, "out of memory");
    write_sink(mux, stream);
    await_rest(mux, header, (size_t)n);
    mux->expects_bulk = true;
    return 1;
}

/* Returns 1 if there was anything. */
static int receive_by_copy(struct mux *mux, struct error *err)
{
    /* Only the header, if the rest is likely to be worth splicing. */
    size_t want =
        mux->may_splice && mux->expects_bulk && mux->in.len == 0 ? MUX_HEADER_BYTES : READ_BYTES;
    uint8_t *room = buffer_reserve(&mux->in, READ_BYTES);
    if (!room)
        return err_set(err, -ENOMEM, "out of memory");
    ssize_t n = read(mux->fd, room, want);
    if (n < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (n <= 0)
        return err_set(err, -EPIPE, "the channel closed");
    mux->in.len += (size_t)n;
    mux->expects_bulk = false;
    int r = take_frames(mux, err);
    return r < 0 ? r : 1;
}

static int read_channel(struct mux *mux, struct error *err)
{
    /* A frame that is spliced takes two steps. */
    for (size_t steps = 0; steps < 2 * READ_BYTES / MUX_MAX_PAYLOAD; steps++) {
        int r = receive_by_splice(mux, err);
        if (r == 0)
            r = receive_by_copy(mux, err);
        if (r <= 0 || !mux->may_splice || !mux->expects_bulk)
            return MIN(r, 0);
    }
    return 0;
}

static int write_channel(struct mux *mux, struct error *err)
{
    if (mux->fd < 0) /* or what broke the channel would fail every later poll too */
        mux->out = (struct buffer){mux->out.data, .capacity = mux->out.capacity};
    if (mux->out.failed || mux->out.len > OUT_MAX_BYTES)
        return err_set(err, -EPROTO, "the peer does not read what it is sent");
    if (mux->out.len > 0)
        flush(mux);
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

static void serve_stream(struct mux *mux, struct mux_stream *stream)
{
    if (stream->is_sink && stream_interest(mux, stream))
        write_sink(mux, stream);
    while (!stream->is_sink && stream_interest(mux, stream) && read_source(mux, stream))
        continue;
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

    if (mux->conduit[0] >= 0 && (timeout_ms < 0 || timeout_ms > CONDUIT_IDLE_MS))
        timeout_ms = CONDUIT_IDLE_MS;
    int ready = poll(fds, count + 1 + extra_count, timeout_ms);
    if (ready < 0 && errno != EINTR)
        return err_sys(err, "poll the channel");
    if (ready == 0)
        close_pair(&mux->conduit);
    for (size_t i = 0; i < extra_count; i++)
        extra[i].revents = channel[1 + i].revents;

    /* Streams go first: a frame from the channel may close one and let another take its slot. */
    mux->turn++;
    for (size_t step = 0; step < count; step++) {
        size_t i = (mux->turn + step) % count;
        if (fds[i].revents)
            serve_stream(mux, polled[i]);
    }
    return channel->revents & ~POLLOUT ? read_channel(mux, err) : 0;
}
