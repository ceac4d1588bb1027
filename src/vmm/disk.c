/* Block devices (virtio 1.2, section 5.2): the image, which is read-only, and the guest's own disk.
 * Their files are always raw. Neither offers a flush, since neither outlives the host. */
#include "vmm/virtio.h"
#include "wire/vm_layers.h"

#include <fcntl.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_ids.h>

#define SECTOR_BYTES 512

static int init(struct virtio *device, struct error *err)
{
    off_t size = device->layer_count > 1 ? (off_t)(device->layer_count * VM_LAYER_SPAN)
                                         : lseek(device->fd, 0, SEEK_END);

    if (size < 0)
        return err_sys(err, "measure the disk");
    const struct virtio_blk_config config = {
        .capacity = (uint64_t)size / SECTOR_BYTES,
        .seg_max = VIRTQUEUE_MAX_SIZE - 2, /* a request's header and status take one each */
        .max_discard_sectors = GIB / SECTOR_BYTES,
        .max_discard_seg = 1,
        .discard_sector_alignment = PAGE_BYTES / SECTOR_BYTES,
    };
    memcpy(device->config, &config, sizeof(device->config));
    return 0;
}

static bool is_within(const struct virtio *device, uint64_t sector, uint64_t len)
{
    uint64_t capacity;

    memcpy(&capacity, device->config, sizeof(capacity));
    return len % SECTOR_BYTES == 0 && sector <= capacity && len / SECTOR_BYTES <= capacity - sector;
}

static bool transfer(const struct virtio *device, uint64_t sector, const struct span *data,
                     ssize_t (*move)(int, const struct iovec *, int, off_t))
{
    if (!is_within(device, sector, data->len))
        return false;
    if (device->layer_count > 1) /* which is never written to */
        return TEMP_FAILURE_RETRY(vm_layers_read(device->fd, device->layer_count, data->parts,
                                                 data->count, sector * SECTOR_BYTES)) >= 0;
    off_t position = (off_t)(sector * SECTOR_BYTES);
    return TEMP_FAILURE_RETRY(move(device->fd, data->parts, data->count, position)) ==
           (ssize_t)data->len;
}

/* Gives the host its space back. A file system that cannot do so just keeps it. */
static bool discard(const struct virtio *device, struct span *data)
{
    struct virtio_blk_discard_write_zeroes range;

    if (data->len != sizeof(range) || !span_read(data, &range, sizeof(range)))
        return false;
    uint64_t len = (uint64_t)range.num_sectors * SECTOR_BYTES;
    if (!is_within(device, range.sector, len))
        return false;
    fallocate(device->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              (off_t)(range.sector * SECTOR_BYTES), (off_t)len);
    return true;
}

static uint8_t carry_out(const struct virtio *device, const struct virtio_blk_outhdr *request,
                         struct chain *chain)
{
    bool is_writable = !(device->type->features >> VIRTIO_BLK_F_RO & 1), done;

    if (request->type == VIRTIO_BLK_T_IN)
        done = transfer(device, request->sector, &chain->writable, preadv);
    else if (request->type == VIRTIO_BLK_T_OUT)
        done = is_writable && transfer(device, request->sector, &chain->readable, pwritev);
    else if (request->type == VIRTIO_BLK_T_DISCARD && is_writable)
        done = discard(device, &chain->readable);
    else
        return VIRTIO_BLK_S_UNSUPP;
    return done ? VIRTIO_BLK_S_OK : VIRTIO_BLK_S_IOERR;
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

        uint8_t result = carry_out(device, &request, &chain);
        *status = result;
        bool has_read = result == VIRTIO_BLK_S_OK && request.type == VIRTIO_BLK_T_IN;
        virtio_finish(device, 0, &chain, (has_read ? chain.writable.len : 0) + 1);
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

const struct virtio_type virtio_scratch = {
    .name = "own disk",
    .id = VIRTIO_ID_BLOCK,
    .features = 1 << VIRTIO_BLK_F_SEG_MAX | 1 << VIRTIO_BLK_F_DISCARD,
    .queue_count = 1,
    .init = init,
    .work = work,
};
