/* Plays a guest's drivers against the monitor's devices, for unit tests and fuzzers.
 *
 * The RAM is a small block of the heap, so that AddressSanitizer sees any access outside it.
 */
#pragma once

#include "base/io.h"
#include "vmm/bus.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>
#include <linux/virtio_ring.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define RIG_RAM_BYTES (16 * KIB)
#define RIG_QUEUE_SIZE 8
#define RIG_BUFFERS 0x1000 /* the RAM from here on holds no ring */
#define RIG_DISK_SECTORS 8 /* each filled with its own number */

struct rig {
    struct memory memory;
    struct bus bus;
    int channel[2]; /* the host's end, and the device's */
    int console[2];
    int disk_fd, scratch_fd;
    unsigned interrupts[DEVICE_COUNT];
    struct error err;
};

struct rig_queue {
    struct vring_desc descriptors[RIG_QUEUE_SIZE];
    struct {
        uint16_t flags, index, heads[RIG_QUEUE_SIZE];
    } available;
    struct {
        uint16_t flags, index;
        struct vring_used_elem items[RIG_QUEUE_SIZE];
    } used;
} __attribute__((aligned(16)));

static inline void rig_count_interrupt(void *rig, unsigned line)
{
    ((struct rig *)rig)->interrupts[line - DEVICE_LINE(0)]++;
}

static inline uint32_t rig_queue_address(enum device device, unsigned queue)
{
    return (device * VIRTIO_MAX_QUEUES + queue) * (uint32_t)sizeof(struct rig_queue);
}

static inline struct rig_queue *rig_queue(const struct rig *rig, enum device device, unsigned queue)
{
    return (struct rig_queue *)(rig->memory.base + rig_queue_address(device, queue));
}

static inline int rig_write(struct rig *rig, enum device device, uint32_t offset, uint32_t value)
{
    return bus_memory_access(&rig->bus, DEVICE_ADDRESS(device) + offset, &value, sizeof(value),
                             true, &rig->err);
}

static inline uint32_t rig_read(struct rig *rig, enum device device, uint32_t offset)
{
    uint32_t value = 0;

    bus_memory_access(&rig->bus, DEVICE_ADDRESS(device) + offset, &value, sizeof(value), false,
                      &rig->err);
    return value;
}

static inline void rig_start_device(struct rig *rig, enum device device)
{
    rig_write(rig, device, VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1);
    rig_write(rig, device, VIRTIO_MMIO_DRIVER_FEATURES, 1 << (VIRTIO_F_VERSION_1 - 32));
    for (unsigned queue = 0; queue < VIRTIO_MAX_QUEUES; queue++) {
        uint32_t base = rig_queue_address(device, queue);
        rig_write(rig, device, VIRTIO_MMIO_QUEUE_SEL, queue);
        rig_write(rig, device, VIRTIO_MMIO_QUEUE_NUM, RIG_QUEUE_SIZE);
        rig_write(rig, device, VIRTIO_MMIO_QUEUE_DESC_LOW, base);
        rig_write(rig, device, VIRTIO_MMIO_QUEUE_AVAIL_LOW,
                  base + offsetof(struct rig_queue, available));
        rig_write(rig, device, VIRTIO_MMIO_QUEUE_USED_LOW, base + offsetof(struct rig_queue, used));
        rig_write(rig, device, VIRTIO_MMIO_QUEUE_READY, 1);
    }
    rig_write(rig, device, VIRTIO_MMIO_STATUS,
              VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK);
}

/* All devices are running when this returns. */
static inline void rig_init(struct rig *rig)
{
    uint8_t sector[512];

    *rig = (struct rig){
        .memory = {aligned_alloc(PAGE_BYTES, RIG_RAM_BYTES), RIG_RAM_BYTES},
        .disk_fd = memfd_create("disk", 0),
        .scratch_fd = memfd_create("scratch", 0),
    };
    signal(SIGPIPE, SIG_IGN);
    if (!rig->memory.base || ftruncate(rig->scratch_fd, RIG_DISK_SECTORS * sizeof(sector)) < 0 ||
        socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, rig->channel) < 0 ||
        pipe2(rig->console, O_NONBLOCK) < 0)
        abort();
    memset(rig->memory.base, 0, RIG_RAM_BYTES);
    for (int i = 0; i < RIG_DISK_SECTORS; i++)
        write_all(rig->disk_fd, memset(sector, i, sizeof(sector)), sizeof(sector));

    const struct bus_wiring wiring = {
        &rig->memory,
        {rig->channel[1], rig->disk_fd, rig->scratch_fd},
        rig->console[1],
        rig_count_interrupt,
        rig,
        .layer_count = 1,
    };
    if (bus_init(&rig->bus, &wiring, &rig->err) < 0)
        abort();
    for (enum device device = 0; device < DEVICE_COUNT; device++)
        rig_start_device(rig, device);
}

static inline void rig_done(struct rig *rig)
{
    free(rig->memory.base);
    close_pair(&rig->channel);
    close_pair(&rig->console);
    close_fd(&rig->disk_fd);
    close_fd(&rig->scratch_fd);
}

/* Makes `links` the queue's descriptors from 0 on, offers the chain that starts there, and
 * notifies. */
static inline int rig_offer(struct rig *rig, enum device device, unsigned number,
                            const struct vring_desc *links, size_t count)
{
    struct rig_queue *queue = rig_queue(rig, device, number);

    memcpy(queue->descriptors, links, count * sizeof(*links));
    queue->available.heads[queue->available.index++ % RIG_QUEUE_SIZE] = 0;
    return rig_write(rig, device, VIRTIO_MMIO_QUEUE_NOTIFY, number);
}
