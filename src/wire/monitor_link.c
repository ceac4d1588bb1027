#include "wire/monitor_link.h"

#include "base/io.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define BODY_IS_IN_FILE 0x100U /* in a packet's type. The file is its last descriptor */
#define INLINE_MAX_BYTES (64 * KIB)
#define ANSWER_MAX_BYTES (256 * MIB) /* more than the receipt of a whole log */

static int link_fd = -1;
static char name_prefix[32];

void monitor_attach(int fd, const char *prefix)
{
    link_fd = fd;
    snprintf(name_prefix, sizeof(name_prefix), "%s", prefix);
}

bool monitor_is_attached(void)
{
    return link_fd >= 0;
}

const char *monitor_prefix(void)
{
    return name_prefix;
}

int monitor_send(int fd, uint32_t type, const struct buffer *body, const int *fds, size_t fd_count)
{
    int all[PACKET_MAX_FDS];

    if (!body || body->len <= INLINE_MAX_BYTES || body->failed || fd_count >= PACKET_MAX_FDS)
        return packet_send(fd, type, body, fds, fd_count);
    AUTO_CLOSE int file = memfd_create("body", MFD_CLOEXEC);
    if (file < 0 || write_all(file, body->data, body->len) < 0)
        return -1;
    for (size_t i = 0; i < fd_count; i++)
        all[i] = fds[i];
    all[fd_count] = file;
    return packet_send(fd, type | BODY_IS_IN_FILE, NULL, all, fd_count + 1);
}

/* The body is copied, since its sender can still change the file. */
static int read_body(struct packet *packet, size_t max_bytes)
{
    AUTO_CLOSE int file = packet->fd_count > 0 ? packet->fds[--packet->fd_count] : -1;
    struct stat info;

    /* Only a file in memory has seals, and reading one of those cannot block. */
    if (fcntl(file, F_GET_SEALS) < 0 || fstat(file, &info) < 0)
        return -1;
    size_t len = (size_t)info.st_size;
    if (len > max_bytes) {
        errno = EFBIG;
        return -1;
    }
    uint8_t *room = buffer_reserve(&packet->storage, len);
    if (!room) {
        errno = ENOMEM;
        return -1;
    }
    packet->type &= ~BODY_IS_IN_FILE;
    packet->body = cursor_over(room, len);
    return read_exactly_at(file, room, len, 0);
}

int monitor_receive(int fd, struct packet *packet, size_t max_bytes)
{
    if (packet_receive(fd, packet) < 0)
        return -1;
    return packet->type & BODY_IS_IN_FILE ? read_body(packet, max_bytes) : 0;
}

int monitor_begin(enum monitor_request type, const struct buffer *body, int attached,
                  struct error *err)
{
    AUTO(close_pair) int reply[2] = {-1, -1};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, reply) < 0)
        return err_sys(err, "create a socket");
    const int fds[] = {reply[1], attached};
    if (monitor_send(link_fd, type, body, fds, attached < 0 ? 1 : 2) < 0)
        return err_sys(err, "ask the monitor");
    return take_fd(&reply[0]);
}

int monitor_tell(enum monitor_request type, const struct buffer *body, struct error *err)
{
    return monitor_send(link_fd, type, body, NULL, 0) < 0 ? err_sys(err, "tell the monitor") : 0;
}

int monitor_await(int reply_fd, struct packet *answer, struct error *err)
{
    AUTO_PACKET struct packet unwanted = {0};
    struct packet *packet = answer ?: &unwanted;

    if (monitor_receive(reply_fd, packet, ANSWER_MAX_BYTES) < 0) {
        if (errno == ECONNRESET)
            return err_set(err, -EIO,
                           "the monitor did not answer: it was killed, or is short of "
                           "memory or open files");
        return err_sys(err, "hear from the monitor");
    }
    if (packet->type == MONITOR_DONE)
        return 0;
    int code = -(int)(cursor_u32(&packet->body) & 0xfff);
    return err_set(err, code, "%s", cursor_str(&packet->body));
}

int monitor_ask(enum monitor_request type, const struct buffer *body, struct packet *answer,
                struct error *err)
{
    AUTO_CLOSE int reply = monitor_begin(type, body, -1, err);

    if (reply < 0)
        return reply;
    return monitor_await(reply, answer, err);
}

int monitor_ask_about(enum monitor_request type, const char *name, struct packet *answer,
                      struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, name);
    return monitor_ask(type, &body, answer, err);
}

int monitor_ask_for_fd(enum monitor_request type, const struct buffer *body, int attached,
                       struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    AUTO_CLOSE int reply = monitor_begin(type, body, attached, err);
    if (reply < 0)
        return reply;
    int r = monitor_await(reply, &answer, err);
    if (r < 0)
        return r;
    if (answer.fd_count != 1)
        return err_set(err, -EPROTO, "the monitor sent no descriptor");
    return take_fd(&answer.fds[0]);
}

int monitor_ask_for_names(enum monitor_request type, const struct buffer *body, json_t *names,
                          struct error *err)
{
    AUTO_PACKET struct packet answer = {0};

    int r = monitor_ask(type, body, &answer, err);
    if (r < 0)
        return r;
    while (cursor_left(&answer.body) > 0 && !answer.body.failed) {
        if (json_array_append_new(names, json_string(cursor_str(&answer.body))) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    return 0;
}
