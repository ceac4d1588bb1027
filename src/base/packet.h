/* Typed messages with descriptors attached, over SOCK_SEQPACKET Unix sockets. */
#pragma once

#include "base/buffer.h"

#include <sys/uio.h>

#define PACKET_MAX_BYTES (160 * KIB) /* fits the kernel's default socket buffer */
#define PACKET_MAX_FDS 4

struct packet {
    uint32_t type;
    struct cursor body;
    int fds[PACKET_MAX_FDS];
    size_t fd_count;
    struct buffer storage;
};

#define AUTO_PACKET AUTO(packet_done)

/* Closes the descriptors that nobody took. */
void packet_done(struct packet *packet);

/* These return -1 and set errno on failure. `body` may be NULL; `fds` stay the caller's. */
int packet_send(int fd, uint32_t type, const struct buffer *body, const int *fds, size_t fd_count);
/* Sends bare bytes in one call, with descriptors. For a peer that has its own protocol. */
int packet_send_raw(int fd, struct iovec *parts, size_t part_count, const int *fds,
                    size_t fd_count);
/* Fails with ECONNRESET once the peer has gone and all that it sent has been read. */
int packet_receive(int fd, struct packet *packet);
/* Gives the next packet's type and leaves the packet in place. Does not block. */
int packet_peek(int fd, uint32_t *ret_type);
