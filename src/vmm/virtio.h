/* A virtio device behind memory-mapped registers (virtio 1.2, section 4.2).
 *
 * A device works in whichever thread found the work: a vCPU's when the guest notifies it, the main
 * one when its descriptor is ready. Its lock keeps them apart.
 */
#pragma once

#include "vmm/virtqueue.h"

#include <pthread.h>

#define VIRTIO_MAX_QUEUES 4
#define VIRTIO_CONFIG_BYTES 48

/* All of a device that the guest can change, and so all that a snapshot holds of it. No value here
 * is unsafe. */
struct virtio_state {
    uint32_t status;
    uint32_t interrupt_status;
    uint32_t device_features_page;
    uint32_t driver_features_page;
    uint32_t selected_queue;
    uint64_t driver_features;
    struct virtqueue queues[VIRTIO_MAX_QUEUES];
    uint32_t own[2]; /* the meaning is the device's */
};

struct virtio;

struct virtio_type {
    const char *name;
    uint32_t id;
    uint64_t features;
    unsigned queue_count;
    /* Fills in `config`. NULL if that is all zero. */
    int (*init)(struct virtio *device, struct error *err);
    /* Does all that can be done without waiting for the guest or for a socket. */
    int (*work)(struct virtio *device, struct error *err);
};

extern const struct virtio_type virtio_channel, virtio_disk, virtio_scratch, virtio_balloon;

struct virtio {
    const struct virtio_type *type;
    const struct memory *memory;
    int fd;             /* what backs it; not owned */
    size_t layer_count; /* if above 1, it is a disk as in wire/vm_layers.h */
    uint8_t config[VIRTIO_CONFIG_BYTES];
    pthread_mutex_t lock;
    struct virtio_state state;
    bool interrupt_due;
};

/* The three below need the lock. Afterwards the caller delivers `interrupt_due`. */
uint32_t virtio_read(const struct virtio *device, uint32_t offset, uint32_t len);
int virtio_write(struct virtio *device, uint32_t offset, uint32_t value, struct error *err);
int virtio_work(struct virtio *device, struct error *err);

/* For the devices: as virtqueue_peek() and virtqueue_finish(). */
int virtio_peek(const struct virtio *device, unsigned queue, struct chain *chain,
                struct error *err);
void virtio_finish(struct virtio *device, unsigned queue, const struct chain *chain,
                   size_t written);
