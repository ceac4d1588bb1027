/* The channel: a console device (virtio 1.2, section 5.3) with one port, joined to a socket.
 *
 * The port is announced through the multiport protocol, because Linux would otherwise make a
 * terminal of it. Bytes go straight between the socket and the guest's buffers, so the monitor
 * holds none, and each side's slowness holds up the other.
 */
#include "base/io.h"
#include "vmm/virtio.h"

#include <linux/virtio_console.h>
#include <linux/virtio_ids.h>

enum queue {
    TO_GUEST,
    FROM_GUEST,
    CONTROL_TO_GUEST,
    CONTROL_FROM_GUEST,
};

/* Indexes of virtio_state.own. */
enum {
    FLAGS,
    SENT, /* how much of FROM_GUEST's next chain the socket has taken */
};

enum flag {
    OWES_PORT_ADD = 1,
    OWES_PORT_OPEN = 2,
    GUEST_IS_LISTENING = 4, /* until then, Linux discards what it receives */
};

static int init(struct virtio *device, struct error *err)
{
    const struct virtio_console_config config = {.max_nr_ports = 1};

    memcpy(device->config, &config, sizeof(config));
    return set_nonblocking(device->fd) < 0 ? err_sys(err, "open the channel") : 0;
}

static int hear_control(struct virtio *device, struct error *err)
{
    uint32_t *flags = &device->state.own[FLAGS];
    struct virtio_console_control message;
    struct chain chain;

    for (unsigned i = 0; i < VIRTQUEUE_MAX_SIZE; i++) {
        int r = virtio_peek(device, CONTROL_FROM_GUEST, &chain, err);
        if (r <= 0)
            return r;
        if (!span_read(&chain.readable, &message, sizeof(message)))
            return err_set(err, -EPROTO, "a control message is too short");

        if (message.event == VIRTIO_CONSOLE_DEVICE_READY && message.value)
            *flags |= OWES_PORT_ADD;
        if (message.event == VIRTIO_CONSOLE_PORT_READY && message.value)
            *flags |= OWES_PORT_OPEN;
        if (message.event == VIRTIO_CONSOLE_PORT_OPEN)
            *flags = message.value ? *flags | GUEST_IS_LISTENING : *flags & ~GUEST_IS_LISTENING;
        virtio_finish(device, CONTROL_FROM_GUEST, &chain, 0);
    }
    return 0;
}

static int announce(struct virtio *device, enum flag debt, uint16_t event, struct error *err)
{
    const struct virtio_console_control message = {.id = 0, .event = event, .value = 1};
    struct chain chain;

    int r =
        device->state.own[FLAGS] & debt ? virtio_peek(device, CONTROL_TO_GUEST, &chain, err) : 0;
    if (r <= 0)
        return r;
    if (!span_write(&chain.writable, &message, sizeof(message)))
        return err_set(err, -EPROTO, "a control buffer is too short");
    device->state.own[FLAGS] &= ~debt;
    virtio_finish(device, CONTROL_TO_GUEST, &chain, sizeof(message));
    return 0;
}

static int send_to_host(struct virtio *device, struct error *err)
{
    uint32_t *sent = &device->state.own[SENT];
    struct chain chain;

    for (unsigned finished = 0; finished < VIRTQUEUE_MAX_SIZE;) {
        int r = virtio_peek(device, FROM_GUEST, &chain, err);
        if (r <= 0)
            return r;
        if (!span_skip(&chain.readable, *sent) || chain.readable.len == 0)
            return err_set(err, -EPROTO, "a buffer to send is empty, or has shrunk");

        ssize_t n = writev(device->fd, chain.readable.parts, chain.readable.count);
        if (n < 0)
            return errno == EAGAIN ? 0 : err_sys(err, "write to the channel");
        *sent += (uint32_t)n;
        if ((size_t)n == chain.readable.len) {
            *sent = 0;
            virtio_finish(device, FROM_GUEST, &chain, 0);
            finished++;
        }
    }
    return 0;
}

/* The guest returns a buffer for every page that it reads. We need to hear of that only when we
 * have run out of them, which spares it an exit for each. */
static int next_empty_buffer(struct virtio *device, struct chain *chain, struct error *err)
{
    const struct virtqueue *queue = &device->state.queues[TO_GUEST];

    int r = virtio_peek(device, TO_GUEST, chain, err);
    virtqueue_want_notice(queue, device->memory, r == 0);
    return r == 0 ? virtio_peek(device, TO_GUEST, chain, err) : r;
}

/* Stops only when the socket or the queue is empty, since only then will either wake us. */
static int deliver_to_guest(struct virtio *device, struct error *err)
{
    struct chain chain;

    for (;;) {
        int r = next_empty_buffer(device, &chain, err);
        if (r <= 0)
            return r;
        if (chain.writable.len == 0)
            return err_set(err, -EPROTO, "a buffer to fill is read-only");

        ssize_t n = readv(device->fd, chain.writable.parts, chain.writable.count);
        if (n < 0)
            return errno == EAGAIN ? 0 : err_sys(err, "read from the channel");
        if (n == 0)
            return err_set(err, -EPIPE, "the channel closed");
        virtio_finish(device, TO_GUEST, &chain, (size_t)n);
    }
}

static int work(struct virtio *device, struct error *err)
{
    int r = hear_control(device, err);
    if (r < 0)
        return r;
    r = announce(device, OWES_PORT_ADD, VIRTIO_CONSOLE_PORT_ADD, err);
    if (r < 0)
        return r;
    r = announce(device, OWES_PORT_OPEN, VIRTIO_CONSOLE_PORT_OPEN, err);
    if (r < 0)
        return r;
    r = send_to_host(device, err);
    if (r < 0 || !(device->state.own[FLAGS] & GUEST_IS_LISTENING))
        return r;
    return deliver_to_guest(device, err);
}

const struct virtio_type virtio_channel = {
    .name = "channel",
    .id = VIRTIO_ID_CONSOLE,
    .features = 1 << VIRTIO_CONSOLE_F_MULTIPORT,
    .queue_count = 4,
    .init = init,
    .work = work,
};
