#include "vmm/state.h"

#include "wire/monitor.h"

#define MAGIC UINT64_C(0x4d56454843304c43) /* "CL0CHEVM" */

_Static_assert(sizeof(struct vcpu_registers) == 6168 && sizeof(struct kvm_irqchip) == 520,
               "a new layout needs a new STATE_VERSION");

/* That is all that the versions differ in. An older guest never looks for the later devices. */
static const size_t device_counts[STATE_VERSION + 1] = {
    [1] = DEVICE_SCRATCH,
    [2] = DEVICE_BALLOON,
    [3] = DEVICE_COUNT,
};

void state_done(struct state *state)
{
    free(state->vcpus);
    extents_done(&state->extents);
    *state = (struct state){0};
}

static void take_bytes(struct cursor *cur, void *data, size_t len)
{
    const uint8_t *bytes = cursor_take(cur, len);

    if (bytes)
        memcpy(data, bytes, len);
}

/* A count above `most` fails the cursor, and reads as 0. */
static uint32_t take_count(struct cursor *cur, uint32_t most)
{
    uint32_t count = cursor_u32(cur);

    cur->failed |= count > most;
    return cur->failed ? 0 : count;
}

static void put_device(struct buffer *buf, const struct virtio_state *device)
{
    buffer_put_u32(buf, device->status);
    buffer_put_u32(buf, device->interrupt_status);
    buffer_put_u32(buf, device->device_features_page);
    buffer_put_u32(buf, device->driver_features_page);
    buffer_put_u32(buf, device->selected_queue);
    buffer_put_u64(buf, device->driver_features);
    buffer_put(buf, device->own, sizeof(device->own));
    for (const struct virtqueue *queue = device->queues; queue < device->queues + VIRTIO_MAX_QUEUES;
         queue++) {
        buffer_put_u64(buf, queue->descriptors);
        buffer_put_u64(buf, queue->available);
        buffer_put_u64(buf, queue->used);
        buffer_put_u32(buf, queue->size);
        buffer_put_u32(buf, queue->next);
        buffer_put_u32(buf, queue->ready);
    }
}

static void take_device(struct cursor *cur, struct virtio_state *device)
{
    device->status = cursor_u32(cur);
    device->interrupt_status = cursor_u32(cur);
    device->device_features_page = cursor_u32(cur);
    device->driver_features_page = cursor_u32(cur);
    device->selected_queue = cursor_u32(cur);
    device->driver_features = cursor_u64(cur);
    take_bytes(cur, device->own, sizeof(device->own));
    for (struct virtqueue *queue = device->queues; queue < device->queues + VIRTIO_MAX_QUEUES;
         queue++) {
        queue->descriptors = cursor_u64(cur);
        queue->available = cursor_u64(cur);
        queue->used = cursor_u64(cur);
        queue->size = cursor_u32(cur);
        queue->next = (uint16_t)take_count(cur, UINT16_MAX);
        queue->ready = take_count(cur, 1);
    }
}

static void put_vcpu(struct buffer *buf, const struct vcpu_state *vcpu)
{
    buffer_put(buf, &vcpu->registers, sizeof(vcpu->registers));
    buffer_put_u32(buf, vcpu->msrs.count);
    for (uint32_t i = 0; i < vcpu->msrs.count; i++) {
        buffer_put_u32(buf, vcpu->msrs.entries[i].index);
        buffer_put_u64(buf, vcpu->msrs.entries[i].data);
    }
}

static void take_vcpu(struct cursor *cur, struct vcpu_state *vcpu)
{
    take_bytes(cur, &vcpu->registers, sizeof(vcpu->registers));
    vcpu->msrs.count = take_count(cur, STATE_MAX_MSRS);
    for (uint32_t i = 0; i < vcpu->msrs.count; i++) {
        vcpu->msrs.entries[i].index = cursor_u32(cur);
        vcpu->msrs.entries[i].data = cursor_u64(cur);
    }
}

static void take_extents(struct cursor *cur, struct state *state)
{
    uint64_t end = 0;

    for (uint32_t i = 0; i < state->extents.count; i++) {
        uint64_t offset = cursor_u64(cur), size = cursor_u64(cur);
        cur->failed |= (offset | size) % HUGE_PAGE_BYTES != 0 || size == 0 || offset < end ||
                       offset > state->memory_bytes || size > state->memory_bytes - offset;
        state->extents.items[i] = (struct extent){offset, size};
        end = offset + size;
    }
}

void state_encode(const struct state *state, struct buffer *buf)
{
    buffer_put_u64(buf, MAGIC);
    buffer_put_u32(buf, STATE_VERSION);
    buffer_put_u64(buf, state->memory_bytes);
    buffer_put_u32(buf, state->cpus);
    buffer_put_u32(buf, state->extents.count);
    buffer_put(buf, &state->processor, sizeof(state->processor));
    buffer_put_u32(buf, state->tsc_khz);
    buffer_put_u64(buf, state->clock_ns);
    buffer_put(buf, state->irqchips, sizeof(state->irqchips));
    for (size_t i = 0; i < DEVICE_COUNT; i++)
        put_device(buf, &state->devices[i]);
    for (uint32_t i = 0; i < state->cpus; i++)
        put_vcpu(buf, &state->vcpus[i]);
    for (uint32_t i = 0; i < state->extents.count; i++) {
        buffer_put_u64(buf, state->extents.items[i].offset);
        buffer_put_u64(buf, state->extents.items[i].size);
    }
}

int state_decode(struct state *state, struct cursor *cur, struct error *err)
{
    *state = (struct state){0};
    if (cursor_u64(cur) != MAGIC)
        return err_set(err, -EBADMSG, "this is not a snapshot's state");
    uint32_t version = cursor_u32(cur);
    if (version < 1 || version > STATE_VERSION)
        return err_set(err, -EPROTONOSUPPORT,
                       "the snapshot has format %u, and this release reads up to %d", version,
                       STATE_VERSION);

    state->memory_bytes = cursor_u64(cur);
    state->cpus = take_count(cur, MONITOR_MAX_CPUS);
    state->extents.count = take_count(cur, EXTENTS_MAX);
    state->vcpus = calloc(MAX(state->cpus, 1), sizeof(*state->vcpus));
    state->extents.items = calloc(MAX(state->extents.count, 1), sizeof(*state->extents.items));
    if (!state->vcpus || !state->extents.items)
        return err_set(err, -ENOMEM, "out of memory");

    take_bytes(cur, &state->processor, sizeof(state->processor));
    state->tsc_khz = cursor_u32(cur);
    state->clock_ns = cursor_u64(cur);
    take_bytes(cur, state->irqchips, sizeof(state->irqchips));
    for (size_t i = 0; i < device_counts[version]; i++)
        take_device(cur, &state->devices[i]);
    for (uint32_t i = 0; i < state->cpus; i++)
        take_vcpu(cur, &state->vcpus[i]);
    take_extents(cur, state);

    if (!cursor_finished(cur) || state->cpus == 0 || state->memory_bytes > MEMORY_MAX_BYTES)
        return err_set(err, -EBADMSG, "the snapshot's state is damaged");
    return 0;
}
