/* The image: a read-only block device (virtio 1.2, section 5.2). The file is always raw. */
#include "vmm/virtio.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>

#define SECTOR_BYTES 512

/* The start of struct virtio_blk_config. */
struct config {
    uint64_t sectors;
    uint32_t unused;
    uint32_t max_segments;
};

static int init(struct virtio *device, struct error *err)
{
    off_t size = lseek(device->fd, 0, SEEK_END);

    if (size < 0)
        return err_sys(err, "measure the disk");
    /* A request's header and status take a descriptor each. */
    struct config config = {(uint64_t)size / SECTOR_BYTES, 0, VIRTQUEUE_MAX_SIZE - 2};
    memcpy(device->config, &config, sizeof(config));
    return 0;
}

static uint8_t carry_out(const struct virtio *device, const struct virtio_blk_outhdr *request,
                         const struct span *data)
{
    struct config config;

    memcpy(&config, device->config, sizeof(config));
    if (request->type != VIRTIO_BLK_T_IN)
        return request->type == VIRTIO_BLK_T_OUT ? VIRTIO_BLK_S_IOERR : VIRTIO_BLK_S_UNSUPP;
    if (data->len % SECTOR_BYTES != 0 || request->sector > config.sectors ||
        data->len / SECTOR_BYTES > config.sectors - request->sector)
        return VIRTIO_BLK_S_IOERR;

    off_t position = (off_t)(request->sector * SECTOR_BYTES);
    ssize_t n = TEMP_FAILURE_RETRY(preadv(device->fd, data->parts, data->count, position));
    return n == (ssize_t)data->len ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
}

static int work(struct virtio *device, struct error *err)
{
    struct virtio_blk_outhdr request;
    struct chain chain;

    /* Whatever the guest adds meanwhile comes with a notice of its own. */
    for (unsigned i = 0; i < VIRTQUEUE_MAX_SIZE; i++) {
        int r = virtio_peek(device, 0, &chain, err);
        if (r <= 0)
            return r;
        uint8_t *status = span_take_last(&chain.writable);
        if (!status || !span_read(&chain.readable, &request, sizeof(request)))
            return err_set(err, -EPROTO, "a request lacks its header or its status");

        uint8_t result = carry_out(device, &request, &chain.writable);
        *status = result;
        virtio_finish(device, 0, &chain, (result == VIRTIO_BLK_S_OK ? chain.writable.len : 0) + 1);
    }
    return 0;
}

const struct virtio_type virtio_disk = {
    .name = "disk",
    .id = VIRTIO_ID_BLOCK,
    .features = 1 << VIRTIO_BLK_F_RO | 1 << VIRTIO_BLK_F_SEG_MAX,
    .queue_count = 1,
    .init = init,
    .work = work,
};
