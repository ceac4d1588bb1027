#include "vmm/virtqueue.h"

#include <linux/virtio_ring.h>

/* Twice Linux's longest, which is a report of 32 free blocks of 4 MiB, and low enough for one
 * request not to hold a vCPU for long. */
#define CHAIN_MAX_BYTES (256 * MIB)

/* Volatile, so that each field is fetched exactly once. */
struct rings {
    const volatile struct vring_desc *descriptors;
    volatile struct vring_avail *available;
    volatile struct vring_used *used;
};

static bool find_rings(const struct virtqueue *queue, const struct memory *memory,
                       struct rings *rings)
{
    uint32_t size = queue->size;

    if (size == 0 || size > VIRTQUEUE_MAX_SIZE || !powerof2(size) ||
        queue->descriptors % VRING_DESC_ALIGN_SIZE || queue->available % VRING_AVAIL_ALIGN_SIZE ||
        queue->used % VRING_USED_ALIGN_SIZE)
        return false;
    rings->descriptors = memory_at(memory, queue->descriptors, size * sizeof(struct vring_desc));
    rings->available =
        memory_at(memory, queue->available, sizeof(struct vring_avail) + size * sizeof(uint16_t));
    rings->used = memory_at(memory, queue->used,
                            sizeof(struct vring_used) + size * sizeof(struct vring_used_elem));
    return rings->descriptors && rings->available && rings->used;
}

static int follow_chain(const struct rings *rings, uint32_t size, const struct memory *memory,
                        struct chain *chain, struct error *err)
{
    uint16_t index = chain->head;

    chain->readable.count = chain->writable.count = 0;
    chain->readable.len = chain->writable.len = 0;
    for (uint32_t links = 0; links < size && index < size; links++) {
        struct vring_desc link = rings->descriptors[index];
        struct span *span = link.flags & VRING_DESC_F_WRITE ? &chain->writable : &chain->readable;
        void *bytes = memory_at(memory, link.addr, link.len);

        if (!bytes || link.len == 0)
            return err_set(err, -EPROTO, "a buffer is empty or lies outside the RAM");
        if (link.flags & VRING_DESC_F_INDIRECT ||
            (span == &chain->readable && chain->writable.count > 0) ||
            link.len > CHAIN_MAX_BYTES - span->len)
            return err_set(err, -EPROTO, "a chain is indirect, out of order or too large");
        span->parts[span->count++] = (struct iovec){bytes, link.len};
        span->len += link.len;
        if (!(link.flags & VRING_DESC_F_NEXT))
            return 1;
        index = link.next;
    }
    return err_set(err, -EPROTO, "a chain loops or leaves its table");
}

int virtqueue_peek(const struct virtqueue *queue, const struct memory *memory, struct chain *chain,
                   struct error *err)
{
    struct rings rings;

    if (!queue->ready)
        return 0;
    if (!find_rings(queue, memory, &rings))
        return err_set(err, -EPROTO, "a queue has a bad size or address");

    uint16_t waiting = __atomic_load_n(&rings.available->idx, __ATOMIC_ACQUIRE) - queue->next;
    if (waiting == 0)
        return 0;
    if (waiting > queue->size)
        return err_set(err, -EPROTO, "a queue holds more chains than fit in it");
    chain->head = rings.available->ring[queue->next % queue->size];
    return follow_chain(&rings, queue->size, memory, chain, err);
}

bool virtqueue_finish(struct virtqueue *queue, const struct memory *memory,
                      const struct chain *chain, size_t written)
{
    struct rings rings;

    if (!find_rings(queue, memory, &rings))
        return false;
    rings.used->ring[queue->next % queue->size].id = chain->head;
    rings.used->ring[queue->next % queue->size].len = (uint32_t)written;
    /* A full barrier: the guest clears its flag and then looks at this index, and we do the
     * reverse. One of us must see the other's store. */
    __atomic_store_n(&rings.used->idx, ++queue->next, __ATOMIC_SEQ_CST);
    return !(rings.available->flags & VRING_AVAIL_F_NO_INTERRUPT);
}

void virtqueue_want_notice(const struct virtqueue *queue, const struct memory *memory, bool wanted)
{
    struct rings rings;

    if (queue->ready && find_rings(queue, memory, &rings))
        __atomic_store_n(&rings.used->flags, wanted ? 0 : VRING_USED_F_NO_NOTIFY, __ATOMIC_SEQ_CST);
}

static bool span_advance(struct span *span, size_t len, uint8_t *to, const uint8_t *from)
{
    int emptied = 0;

    if (len > span->len)
        return false;
    for (size_t done = 0; done < len;) {
        struct iovec *part = &span->parts[emptied];
        size_t step = MIN(len - done, part->iov_len);
        if (to)
            memcpy(to + done, part->iov_base, step);
        if (from)
            memcpy(part->iov_base, from + done, step);
        *part = (struct iovec){(uint8_t *)part->iov_base + step, part->iov_len - step};
        emptied += part->iov_len == 0;
        done += step;
    }
    span->len -= len;
    span->count -= emptied;
    memmove(span->parts, span->parts + emptied, (size_t)span->count * sizeof(span->parts[0]));
    return true;
}

bool span_read(struct span *span, void *data, size_t len)
{
    return span_advance(span, len, data, NULL);
}

bool span_write(struct span *span, const void *data, size_t len)
{
    return span_advance(span, len, NULL, data);
}

bool span_skip(struct span *span, size_t len)
{
    return span_advance(span, len, NULL, NULL);
}

uint8_t *span_take_last(struct span *span)
{
    if (span->len == 0)
        return NULL;
    struct iovec *part = &span->parts[span->count - 1];
    span->len--;
    span->count -= --part->iov_len == 0;
    return (uint8_t *)part->iov_base + part->iov_len;
}
