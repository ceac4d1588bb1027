/* One end of a proxied connection: a non-blocking socket, perhaps with TLS, and its two queues. */
#pragma once

#include "base/buffer.h"

#include <openssl/ssl.h>

#define PEER_CHUNK_BYTES (128 * KIB)

enum peer_end {
    PEER_END_CLEAN,
    PEER_END_RAGGED, /* the socket's end is clean, but TLS has no close_notify */
    PEER_END_CUT,    /* a reset, or any other failure */
};

struct peer {
    int fd;
    SSL *tls;
    struct buffer in, out;
    bool ended;                 /* nothing more will come */
    bool finishing;             /* once `out` is empty, tell it that nothing more will go */
    bool closed;                /* nothing more can go; what is queued is dropped */
    bool marks_end;             /* the socket leads to a relay: see wire/clean_end.h */
    bool is_owed_ticket;        /* for resuming TLS 1.3; it goes out with the first data */
    bool is_ready;              /* for its owner: poll() has had news since the last read */
    enum peer_end ended_as;     /* what it did */
    enum peer_end finishing_as; /* what it is to be told. Only a relay can be told of a cut. */
    short wanted;               /* the poll events that the last attempts were waiting for */
    uint64_t moved;             /* bytes, both ways */
};

void peer_done(struct peer *peer);

/* Each returns whether anything changed. */
bool peer_read(struct peer *peer);
bool peer_write(struct peer *peer);

/* Moves all that has come from one to the other's queue. */
void peer_pass(struct peer *from, struct peer *to);
