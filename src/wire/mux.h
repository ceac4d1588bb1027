/* Messages and many byte streams over one descriptor. The host and the guest run this same code.
 *
 * A frame is u32 length, u32 type, u32 id and `length` bytes. A stream joins a *source* descriptor
 * on one side to a *sink* descriptor on the other. A source sends only what the sink has given it
 * credit for, so a stalled reader holds up its own stream and no other, and no peer can make us
 * buffer more than one window per stream.
 *
 * The peer is hostile. Whatever breaks these rules is -EPROTO, and the channel is then useless.
 * The process must ignore SIGPIPE.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <poll.h>

#define MUX_HEADER_BYTES 12
#define MUX_MAX_PAYLOAD (128 * KIB)
#define MUX_WINDOW (512 * KIB)
#define MUX_MAX_STREAMS 4096
#define MUX_MAX_EXTRA_FDS 8

enum mux_frame {
    MUX_DATA = 1, /* from the source: bytes */
    MUX_END,      /* from the source: no more bytes */
    MUX_CREDIT,   /* from the sink: u32 further bytes that may be sent */
    MUX_RESET,    /* from the sink: its reader has gone */
    MUX_FIRST_MESSAGE = 16,
};

/* A ring of one window, which is allocated when a sink first falls behind. */
struct mux_backlog {
    uint8_t *data;
    size_t start, len;
};

struct mux_stream {
    int fd; /* -1 in a free slot */
    uint32_t id;
    bool is_sink;
    bool is_half;               /* of a socket, whose other direction is another stream */
    bool ended;                 /* MUX_END has been sent or received */
    uint64_t allowance;         /* bytes left before the stream's limit */
    size_t credit;              /* bytes that the source may still send */
    bool is_busy;               /* it moved much the last time */
    bool is_wide;               /* mux_widen_pipe() has been tried */
    struct mux_backlog pending; /* received, not yet written to the sink */
};

/* `body` is valid during the call. A failure comes back from mux_poll(). */
typedef int (*mux_message_fn)(void *context, uint32_t type, uint32_t id, struct cursor *body,
                              struct error *err);

struct mux {
    int fd;
    mux_message_fn on_message;
    /* If set, it is called before a source's MUX_END is queued, and may send messages. */
    void (*on_source_end)(void *context, const struct mux_stream *source);
    void *context;
    struct buffer in;
    struct buffer out;
    int conduit[2]; /* see mux_allow_splicing(). It is empty between calls */
    bool may_splice;
    bool expects_bulk; /* the latest frame had much data, and so the next is likely to */
    bool is_paused;    /* messages still pass, but no stream is polled */
    size_t turn;       /* which stream goes first, so that a busy one starves no other */
    size_t stream_end; /* no slot from here on is in use, or even initialised */
    struct mux_stream streams[MUX_MAX_STREAMS];
};

/* Takes `fd`, which must be non-blocking. */
void mux_init(struct mux *mux, int fd, mux_message_fn on_message, void *context);
void mux_done(struct mux *mux);
/* Lets large frames pass by reference to their pages, through a pipe. This is only for a guest: it
 * must never be handed pages that belong to a process or a file of the host's. */
void mux_allow_splicing(struct mux *mux);

/* Queues a message for the next mux_poll(). `body` may be NULL. */
int mux_send(struct mux *mux, uint32_t type, uint32_t id, const struct buffer *body,
             struct error *err);

/* Both take `fd`, even on failure. Past `limit` bytes a source ends its stream and discards the
 * rest of its input, and a sink reports the peer. */
int mux_add_source(struct mux *mux, uint32_t id, int fd, uint64_t limit, struct error *err);
int mux_add_sink(struct mux *mux, uint32_t id, int fd, uint64_t limit, struct error *err);

/* Lets a Unix socket hold a whole window, which spares its ends many wake-ups. */
void mux_widen(int fd);
/* The same for a pipe. All of a user's pipes share one allowance, so this is only for one that has
 * been found busy. It does nothing to any other descriptor, or if the allowance is spent. */
void mux_widen_pipe(int fd);
/* Takes a stream socket, as a source and a sink that end separately. */
int mux_add_socket(struct mux *mux, int fd, uint32_t source_id, uint32_t sink_id,
                   struct error *err);

/* NULL once the stream has finished. */
const struct mux_stream *mux_find(const struct mux *mux, uint32_t id);
/* Forgets a stream without telling the peer. */
void mux_drop(struct mux *mux, uint32_t id);
void mux_drop_all(struct mux *mux);

/* Waits for the channel, a stream or one of `extra`, and moves what can be moved. Returns -EPIPE
 * when the peer has gone. */
int mux_poll(struct mux *mux, struct pollfd *extra, size_t extra_count, int timeout_ms,
             struct error *err);

/* Gives up the channel. Further polls deliver to the sinks what they have already received. */
void mux_hang_up(struct mux *mux);
