/* A memory balloon (virtio 1.2, section 5.5) that is never inflated. The guest only reports pages
 * that it has freed, and the host takes them back.
 *
 * It does not offer page poisoning, so the guest may expect nothing of what such a page holds.
 */
#include "vmm/virtio.h"

#include <linux/virtio_balloon.h>
#include <linux/virtio_ids.h>

/* Linux numbers only the queues whose features it was offered. */
enum {
    INFLATE,
    DEFLATE,
    REPORTS,
    QUEUE_COUNT,
};

static int work(struct virtio *device, struct error *err)
{
    const struct memory *memory = device->memory;
    struct chain chain;

    /* Whatever the guest adds meanwhile comes with a notice of its own. */
    for (unsigned i = 0; i < VIRTQUEUE_MAX_SIZE; i++) {
        int r = virtio_peek(device, REPORTS, &chain, err);
        if (r <= 0)
            return r;
        for (int j = 0; j < chain.writable.count; j++) {
            const struct iovec *part = &chain.writable.parts[j];
            uint64_t offset = (uint64_t)((uint8_t *)part->iov_base - memory->base);
            r = memory_release(memory, offset, part->iov_len, err);
            if (r < 0)
                return r;
        }
        virtio_finish(device, REPORTS, &chain, 0);
    }
    return 0;
}

const struct virtio_type virtio_balloon = {
    .name = "balloon",
    .id = VIRTIO_ID_BALLOON,
    .features = 1 << VIRTIO_BALLOON_F_REPORTING,
    .queue_count = QUEUE_COUNT,
    .work = work,
};
