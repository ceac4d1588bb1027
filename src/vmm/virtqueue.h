/* A split virtqueue (virtio 1.2, section 2.7): the only code that reads the guest's rings.
 *
 * A queue holds nothing but numbers that the guest or a snapshot supplied, and each use checks
 * them afresh. Devices see only the `struct chain` that results. They finish chains in order, so
 * one index serves both rings. Breaking a rule is -EPROTO, which ends the guest.
 */
#pragma once

#include "vmm/memory.h"

#include <sys/uio.h>

#define VIRTQUEUE_MAX_SIZE 128

struct virtqueue {
    uint64_t descriptors; /* the guest's addresses of the three parts */
    uint64_t available;
    uint64_t used;
    uint32_t size;
    uint16_t next; /* how many chains have been finished */
    bool ready;
};

/* Bytes of the guest's RAM, in order. */
struct span {
    struct iovec parts[VIRTQUEUE_MAX_SIZE];
    int count;
    size_t len;
};

struct chain {
    uint16_t head;
    struct span readable;
    struct span writable;
};

/* Returns 1 and the next chain, which stays next until it is finished, or 0 if there is none. */
int virtqueue_peek(const struct virtqueue *queue, const struct memory *memory, struct chain *chain,
                   struct error *err);
/* Only after a peek that gave `chain`. Returns whether the guest wants an interrupt. */
bool virtqueue_finish(struct virtqueue *queue, const struct memory *memory,
                      const struct chain *chain, size_t written);
/* Tells the guest whether to notify us of new chains. After asking it to, peek once more. */
void virtqueue_want_notice(const struct virtqueue *queue, const struct memory *memory, bool wanted);

/* These take bytes off a span's front, or return false if it is too short. */
bool span_read(struct span *span, void *data, size_t len);
bool span_write(struct span *span, const void *data, size_t len);
bool span_skip(struct span *span, size_t len);
/* Takes off the last byte and returns where it is, or NULL. */
uint8_t *span_take_last(struct span *span);
