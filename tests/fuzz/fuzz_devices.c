/* A guest that does anything at all to the monitor's devices, starting from working drivers. */
#include "../unit/driver.h"
#include "fuzz.h"

/* Mostly within the RAM, since random addresses would never get past the first check. */
static int offer_chain(struct rig *rig, enum device device, struct cursor *input)
{
    struct vring_desc links[RIG_QUEUE_SIZE];
    unsigned queue = fuzz_byte(input) % VIRTIO_MAX_QUEUES, count = 1 + fuzz_byte(input) % 4;

    for (unsigned i = 0; i < count; i++) {
        links[i].addr = fuzz_byte(input) * (RIG_RAM_BYTES / 256);
        links[i].len = fuzz_byte(input);
        uint8_t bits = fuzz_byte(input);
        links[i].len <<= bits >> 4 & 7;
        links[i].flags = (bits & VRING_DESC_F_WRITE) | (i + 1 < count ? VRING_DESC_F_NEXT : 0);
        links[i].next = (uint16_t)(i + 1);
    }
    return rig_offer(rig, device, queue, links, count);
}

static int access_register(struct rig *rig, enum device device, bool write, struct cursor *input)
{
    uint64_t address = DEVICE_ADDRESS(device) + fuzz_byte(input) * UINT64_C(4);
    uint8_t shape = fuzz_byte(input);
    uint64_t value = cursor_u32(input);

    return bus_memory_access(&rig->bus, address + (shape >> 6), &value, 1 + shape % 8, write,
                             &rig->err);
}

static int step(struct rig *rig, struct cursor *input)
{
    uint8_t action = fuzz_byte(input), bytes[256] = {0};
    enum device device = (action >> 6) % DEVICE_COUNT;

    switch (action % 8) {
    case 0:
    case 1:
        return access_register(rig, device, action % 2, input);
    case 2:
        return offer_chain(rig, device, input);
    case 3:
        fuzz_patch(input, rig->memory.base, rig->memory.size);
        return 0;
    case 4:
        send(rig->channel[0], bytes, fuzz_byte(input), 0);
        return bus_channel_ready(&rig->bus, &rig->err);
    case 5:
        recv(rig->channel[0], bytes, sizeof(bytes), 0);
        return bus_channel_ready(&rig->bus, &rig->err);
    case 6:
        bytes[0] = fuzz_byte(input);
        bus_port_access(&rig->bus, CONSOLE_PORT - 4 + fuzz_byte(input) % 16, bytes,
                        1 << action / 8 % 3, action >> 7);
        return 0;
    default:
        return rig_write(rig, device, VIRTIO_MMIO_QUEUE_NOTIFY, 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    AUTO(rig_done) struct rig rig;
    uint8_t first_byte = 1;

    rig_init(&rig);
    setsockopt(rig.channel[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    while (!input.failed && step(&rig, &input) == 0)
        continue;
    fuzz_require(read_exactly_at(rig.disk_fd, &first_byte, 1, 0) == 0 && first_byte == 0);
    return 0;
}
