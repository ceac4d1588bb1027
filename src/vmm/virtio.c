#include "vmm/virtio.h"

#include <linux/virtio_config.h>
#include <linux/virtio_mmio.h>

#define MAGIC 0x74726976 /* "virt" */
#define MODERN_LAYOUT 2
#define VENDOR 0x48434c43 /* "CLCH" */
#define VERSION_1 (UINT64_C(1) << VIRTIO_F_VERSION_1)

static uint64_t offered_features(const struct virtio *device)
{
    return device->type->features | VERSION_1;
}

static bool has_selected_queue(const struct virtio *device)
{
    return device->state.selected_queue < device->type->queue_count;
}

uint32_t virtio_read(const struct virtio *device, uint32_t offset, uint32_t len)
{
    const struct virtio_state *state = &device->state;
    uint32_t value = 0;

    switch (offset) {
    case VIRTIO_MMIO_MAGIC_VALUE:
        return MAGIC;
    case VIRTIO_MMIO_VERSION:
        return MODERN_LAYOUT;
    case VIRTIO_MMIO_DEVICE_ID:
        return device->type->id;
    case VIRTIO_MMIO_VENDOR_ID:
        return VENDOR;
    case VIRTIO_MMIO_DEVICE_FEATURES:
        return state->device_features_page < 2
                   ? (uint32_t)(offered_features(device) >> 32 * state->device_features_page)
                   : 0;
    case VIRTIO_MMIO_QUEUE_NUM_MAX:
        return has_selected_queue(device) ? VIRTQUEUE_MAX_SIZE : 0;
    case VIRTIO_MMIO_QUEUE_READY:
        return has_selected_queue(device) && state->queues[state->selected_queue].ready;
    case VIRTIO_MMIO_INTERRUPT_STATUS:
        return state->interrupt_status;
    case VIRTIO_MMIO_STATUS:
        return state->status;
    default:
        if (offset >= VIRTIO_MMIO_CONFIG && len <= sizeof(value) &&
            offset - VIRTIO_MMIO_CONFIG <= VIRTIO_CONFIG_BYTES - len)
            memcpy(&value, &device->config[offset - VIRTIO_MMIO_CONFIG], len);
        return value;
    }
}

static void set_half(uint64_t *whole, bool high, uint32_t value)
{
    *whole = high ? (uint32_t)*whole | (uint64_t)value << 32 : *whole >> 32 << 32 | value;
}

static void write_queue(struct virtqueue *queue, uint32_t offset, uint32_t value)
{
    switch (offset) {
    case VIRTIO_MMIO_QUEUE_NUM:
        queue->size = value;
        break;
    case VIRTIO_MMIO_QUEUE_READY:
        queue->ready = value != 0;
        break;
    case VIRTIO_MMIO_QUEUE_DESC_LOW:
    case VIRTIO_MMIO_QUEUE_DESC_HIGH:
        set_half(&queue->descriptors, offset == VIRTIO_MMIO_QUEUE_DESC_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_AVAIL_LOW:
    case VIRTIO_MMIO_QUEUE_AVAIL_HIGH:
        set_half(&queue->available, offset == VIRTIO_MMIO_QUEUE_AVAIL_HIGH, value);
        break;
    case VIRTIO_MMIO_QUEUE_USED_LOW:
    case VIRTIO_MMIO_QUEUE_USED_HIGH:
        set_half(&queue->used, offset == VIRTIO_MMIO_QUEUE_USED_HIGH, value);
        break;
    default:
        break;
    }
}

static void write_status(struct virtio *device, uint32_t status)
{
    uint64_t accepted = device->state.driver_features;

    if (status == 0)
        device->state = (struct virtio_state){0};
    if (accepted & ~offered_features(device) || !(accepted & VERSION_1))
        status &= ~(uint32_t)VIRTIO_CONFIG_S_FEATURES_OK;
    device->state.status = status;
}

int virtio_write(struct virtio *device, uint32_t offset, uint32_t value, struct error *err)
{
    struct virtio_state *state = &device->state;

    switch (offset) {
    case VIRTIO_MMIO_DEVICE_FEATURES_SEL:
        state->device_features_page = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES_SEL:
        state->driver_features_page = value;
        break;
    case VIRTIO_MMIO_DRIVER_FEATURES:
        if (state->driver_features_page < 2)
            set_half(&state->driver_features, state->driver_features_page, value);
        break;
    case VIRTIO_MMIO_QUEUE_SEL:
        state->selected_queue = value;
        break;
    case VIRTIO_MMIO_INTERRUPT_ACK:
        state->interrupt_status &= ~value;
        break;
    case VIRTIO_MMIO_STATUS:
        write_status(device, value);
        return virtio_work(device, err);
    case VIRTIO_MMIO_QUEUE_NOTIFY:
        return virtio_work(device, err);
    default:
        if (has_selected_queue(device))
            write_queue(&state->queues[state->selected_queue], offset, value);
    }
    return 0;
}

int virtio_work(struct virtio *device, struct error *err)
{
    const uint32_t live = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;

    int r = (device->state.status & live) == live ? device->type->work(device, err) : 0;
    if (r == -EPROTO)
        return err_wrap(err, r, "the guest misused its %s", device->type->name);
    return r;
}

int virtio_peek(const struct virtio *device, unsigned queue, struct chain *chain, struct error *err)
{
    return virtqueue_peek(&device->state.queues[queue], device->memory, chain, err);
}

void virtio_finish(struct virtio *device, unsigned queue, const struct chain *chain, size_t written)
{
    if (virtqueue_finish(&device->state.queues[queue], device->memory, chain, written)) {
        device->state.interrupt_status |= VIRTIO_MMIO_INT_VRING;
        device->interrupt_due = true;
    }
}
