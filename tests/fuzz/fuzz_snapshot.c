/* The monitor's snapshot readers. The input damages a valid state, or is a whole file itself. */
#include "../unit/driver.h"
#include "fuzz.h"
#include "vmm/working_set.h"

#define RAM_BYTES (64 * MIB)

static void encode_valid_state(const struct rig *rig, struct buffer *file)
{
    static struct vcpu_state vcpu = {.msrs.count = 2};
    struct extent extents[] = {{0, 2 * MIB}, {8 * MIB, 4 * MIB}};
    struct state state = {RAM_BYTES, 1, .vcpus = &vcpu, .extents = {2, extents}};

    for (enum device device = 0; device < DEVICE_COUNT; device++)
        state.devices[device] = rig->bus.devices[device].state;
    state_encode(&state, file);
}

static void read_state(struct rig *rig, const uint8_t *data, size_t size)
{
    struct cursor cur = cursor_over(data, size);
    AUTO(state_done) struct state state = {0};
    AUTO_BUFFER struct buffer again = {0};

    if (state_decode(&state, &cur, &rig->err) < 0)
        return;
    state_encode(&state, &again);
    /* An older version has fewer devices, and is written back as today's version. */
    fuzz_require(again.len > size || (again.len == size && memcmp(again.data, data, size) == 0));
    /* These are mapped over the monitor's own address space. */
    for (uint32_t i = 0; i < state.extents.count; i++) {
        uint64_t end;
        fuzz_require(!__builtin_add_overflow(state.extents.items[i].offset,
                                             state.extents.items[i].size, &end) &&
                     end <= state.memory_bytes);
    }
    for (enum device device = 0; device < DEVICE_COUNT; device++) {
        rig->bus.devices[device].state = state.devices[device];
        for (uint32_t offset = 0; offset < VIRTIO_MMIO_QUEUE_NOTIFY; offset += 4)
            rig_read(rig, device, offset);
        for (unsigned queue = 0; queue < VIRTIO_MAX_QUEUES; queue++)
            rig_offer(rig, device, queue, &(struct vring_desc){RIG_BUFFERS, 64, 0, 0}, 1);
    }
}

static void check_run(void *pages, const struct page_run *run)
{
    *(uint64_t *)pages += run->count;
    fuzz_require(*(uint64_t *)pages <= WORKING_SET_MAX_PAGES &&
                 (run->first + (uint64_t)run->count) * PAGE_BYTES <= RAM_BYTES);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size), whole = input;
    AUTO_BUFFER struct buffer file = {0};
    AUTO(rig_done) struct rig rig;

    rig_init(&rig);
    encode_valid_state(&rig, &file);
    while (!input.failed)
        fuzz_patch(&input, file.data, file.len);
    read_state(&rig, file.data, file.len);

    read_state(&rig, data, size);
    working_set_decode(&whole, RAM_BYTES, check_run, &(uint64_t){0}, &rig.err);
    return 0;
}
