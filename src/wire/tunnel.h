/* Carries a socket for packets (base/packet.h) over a byte stream, with the descriptors that are
 * attached to its packets. Both ends run this same code.
 *
 * For each socket or pipe that is sent, the far end makes a pair of the same kind, passes one half
 * on, and joins the other to the original. So the processes at the two ends work as if they were on
 * one host. The peer is hostile, and the process must ignore SIGPIPE.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define TUNNEL_PACKET_MAX_BYTES MIB

struct tunnel_order {
    int stream_fd;
    struct cursor early; /* what has been read from the stream already */
    int link_fd;         /* the first socket, which must block */
    bool is_server;
    int silence_ms; /* after which the peer counts as gone. Each end speaks six times as often */
    /* If set, it is asked before each further descriptor, and its failure ends the tunnel. */
    int (*may_hold)(void *context, unsigned descriptors, struct error *err);
    void *context;
};

struct tunnel;

/* The two descriptors stay the caller's. Needs tunnel_free() whatever it returns. */
int tunnel_new(const struct tunnel_order *order, struct tunnel **ret, struct error *err);
/* Blocks. Returns 0 once the first socket has been shut at both ends. */
int tunnel_run(struct tunnel *tunnel, struct error *err);
/* Closes the sockets for packets. Each but the first gets `failure` as a CONTROL_FAILED. The pipes
 * and streams stay open, so that nobody takes what has been cut for a whole. */
void tunnel_cut(struct tunnel *tunnel, int code, const struct error *failure);
void tunnel_free(struct tunnel **tunnel);
