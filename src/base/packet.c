#include "base/packet.h"

#include <endian.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(sizeof(int) * PACKET_MAX_FDS)];
};

static int fail(int code)
{
    errno = code;
    return -1;
}

void packet_done(struct packet *packet)
{
    close_fds(packet->fds, packet->fd_count);
    buffer_done(&packet->storage);
    *packet = (struct packet){0};
}

int packet_send_raw(int fd, struct iovec *parts, size_t part_count, const int *fds, size_t fd_count)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = part_count};
    union rights rights = {0};

    if (fd_count > PACKET_MAX_FDS)
        return fail(EMSGSIZE);
    if (fd_count > 0) {
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(sizeof(int) * fd_count);
        rights.align.cmsg_level = SOL_SOCKET;
        rights.align.cmsg_type = SCM_RIGHTS;
        rights.align.cmsg_len = CMSG_LEN(sizeof(int) * fd_count);
        memcpy(rights.bytes + CMSG_LEN(0), fds, sizeof(int) * fd_count);
    }
    return TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL)) < 0 ? -1 : 0;
}

int packet_send(int fd, uint32_t type, const struct buffer *body, const int *fds, size_t fd_count)
{
    uint32_t header = htole32(type);
    struct iovec parts[] = {
        {&header, sizeof(header)},
        {body ? body->data : NULL, body ? body->len : 0},
    };

    if (body && body->failed)
        return fail(ENOMEM);
    if (sizeof(header) + parts[1].iov_len > PACKET_MAX_BYTES)
        return fail(EMSGSIZE);
    return packet_send_raw(fd, parts, ARRAY_LEN(parts), fds, fd_count);
}

/* A peer that exits with unread input causes one ECONNRESET, ahead of its last words. */
static ssize_t receive(int fd, struct msghdr *message, int flags)
{
    ssize_t n = TEMP_FAILURE_RETRY(recvmsg(fd, message, flags));

    if (n < 0 && errno == ECONNRESET)
        n = recvmsg(fd, message, flags);
    return n == 0 ? fail(ECONNRESET) : n;
}

int packet_receive(int fd, struct packet *packet)
{
    packet_done(packet);

    union rights rights;
    struct iovec room = {buffer_reserve(&packet->storage, PACKET_MAX_BYTES), PACKET_MAX_BYTES};
    struct msghdr message = {
        .msg_iov = &room,
        .msg_iovlen = 1,
        .msg_control = &rights,
        .msg_controllen = sizeof(rights),
    };

    ssize_t n = room.iov_base ? receive(fd, &message, MSG_CMSG_CLOEXEC) : fail(ENOMEM);
    if (n < 0)
        return -1;

    const struct cmsghdr *attached = CMSG_FIRSTHDR(&message);
    if (attached && attached->cmsg_level == SOL_SOCKET && attached->cmsg_type == SCM_RIGHTS) {
        packet->fd_count = (attached->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(packet->fds, rights.bytes + CMSG_LEN(0), sizeof(int) * packet->fd_count);
    }
    packet->body = cursor_over(room.iov_base, (size_t)n);
    packet->type = cursor_u32(&packet->body);
    if (packet->body.failed || message.msg_flags & MSG_TRUNC)
        return fail(EBADMSG);
    return message.msg_flags & MSG_CTRUNC ? fail(EMFILE) : 0;
}

int packet_peek(int fd, uint32_t *ret_type)
{
    uint32_t header = 0;
    struct iovec room = {&header, sizeof(header)};
    struct msghdr message = {.msg_iov = &room, .msg_iovlen = 1};

    if (receive(fd, &message, MSG_PEEK | MSG_DONTWAIT) < 0)
        return -1;
    *ret_type = le32toh(header);
    return 0;
}
