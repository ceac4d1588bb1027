/* The monitor's devices, against a guest that is honest and one that is not. */
#include "driver.h"
#include "unit.h"
#include "wire/vm_layers.h"

#include <linux/virtio_blk.h>
#include <linux/virtio_console.h>

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define HEADER RIG_BUFFERS
#define STATUS (RIG_BUFFERS + 0x100)
#define DATA (RIG_BUFFERS + 0x200)

#define RIG(name)                   \
    AUTO(rig_done) struct rig name; \
    rig_init(&(name))

enum {
    TO_GUEST,
    FROM_GUEST,
    CONTROL_TO_GUEST,
    CONTROL_FROM_GUEST
};

TEST(addresses_are_checked_with_their_lengths)
{
    AUTO(memory_done) struct memory whole = {0};
    struct error err;

    assert_int_equal(memory_create(&whole, LOW_RAM_END + 2 * MIB, &err), 0);
    uint8_t *base = whole.base;
    const struct memory small = {base, MIB}, large = {base, LOW_RAM_END + MIB};

    assert_ptr_equal(memory_at(&small, MIB - 8, 8), base + MIB - 8);
    assert_null(memory_at(&small, MIB - 8, 9));
    assert_null(memory_at(&small, 8, UINT64_MAX - 4));
    assert_null(memory_at(&small, UINT64_MAX - 3, 8));
    assert_null(memory_at(&small, HIGH_RAM_BASE, 1));

    assert_ptr_equal(memory_at(&large, HIGH_RAM_BASE, MIB), base + LOW_RAM_END);
    assert_null(memory_at(&large, HIGH_RAM_BASE, MIB + 1));
    assert_null(memory_at(&large, LOW_RAM_END - 1, 2));
    assert_null(memory_at(&large, DEVICE_BASE, 1));
    assert_int_equal(memory_address(LOW_RAM_END + 1), HIGH_RAM_BASE + 1);
}

static int ask(struct rig *rig, enum device device, uint32_t type, uint64_t sector,
               struct vring_desc data)
{
    const struct vring_desc links[] = {{HEADER, 16, NEXT, 1}, data, {STATUS, 1, WRITE, 0}};

    memcpy(rig->memory.base + HEADER, &(struct virtio_blk_outhdr){type, 0, sector}, 16);
    int r = rig_offer(rig, device, 0, links, ARRAY_LEN(links));
    return r < 0 ? r : rig->memory.base[STATUS];
}

static int ask_disk(struct rig *rig, uint32_t type, uint64_t sector, struct vring_desc data)
{
    return ask(rig, DEVICE_DISK, type, sector, data);
}

static int discard(struct rig *rig, enum device device, uint64_t sector, uint32_t count)
{
    const struct virtio_blk_discard_write_zeroes range = {sector, count, 0};

    memcpy(rig->memory.base + DATA, &range, sizeof(range));
    return ask(rig, device, VIRTIO_BLK_T_DISCARD, 0,
               (struct vring_desc){DATA, sizeof(range), NEXT, 2});
}

TEST(the_own_disk_is_written_and_discarded_within_its_size)
{
    const struct vring_desc out = {DATA, 1024, NEXT, 2}, in = {DATA, 1024, WRITE | NEXT, 2};
    RIG(rig);

    memset(rig.memory.base + DATA, 9, 1024);
    assert_int_equal(ask(&rig, DEVICE_SCRATCH, VIRTIO_BLK_T_OUT, 6, out), VIRTIO_BLK_S_OK);
    assert_int_equal(ask(&rig, DEVICE_SCRATCH, VIRTIO_BLK_T_OUT, 7, out), VIRTIO_BLK_S_IOERR);
    assert_int_equal(lseek(rig.scratch_fd, 0, SEEK_END), RIG_DISK_SECTORS * 512);

    assert_int_equal(discard(&rig, DEVICE_DISK, 6, 1), VIRTIO_BLK_S_UNSUPP);
    assert_int_equal(discard(&rig, DEVICE_SCRATCH, 6, 3), VIRTIO_BLK_S_IOERR);
    assert_int_equal(discard(&rig, DEVICE_SCRATCH, UINT64_MAX, 2), VIRTIO_BLK_S_IOERR);
    assert_int_equal(discard(&rig, DEVICE_SCRATCH, 6, 1), VIRTIO_BLK_S_OK);
    assert_int_equal(ask(&rig, DEVICE_SCRATCH, VIRTIO_BLK_T_IN, 6, in), VIRTIO_BLK_S_OK);
    assert_int_equal(rig.memory.base[DATA], 0);
    assert_int_equal(rig.memory.base[DATA + 512], 9);
}

TEST(each_layer_has_its_place_on_the_disk_with_zeros_after_it)
{
    const struct vring_desc two_sectors = {DATA, 1024, WRITE | NEXT, 2};
    const uint64_t span = VM_LAYER_SPAN / 512;
    RIG(rig);
    struct virtio *disk = &rig.bus.devices[DEVICE_DISK];

    /* The own disk's file, which has the next descriptor, stands in for a second layer. */
    assert_int_equal(rig.scratch_fd, rig.disk_fd + 1);
    assert_int_equal(write_all_at(rig.scratch_fd, "\x2a", 1, 512), 0);
    disk->layer_count = 2;
    assert_int_equal(disk->type->init(disk, &rig.err), 0);

    memset(rig.memory.base + DATA, 9, 1024);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 7, two_sectors), VIRTIO_BLK_S_OK);
    assert_int_equal(rig.memory.base[DATA + 511], 7);
    assert_int_equal(rig.memory.base[DATA + 512], 0);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, span, two_sectors), VIRTIO_BLK_S_OK);
    assert_int_equal(rig.memory.base[DATA + 512], 42);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 2 * span - 2, two_sectors), VIRTIO_BLK_S_OK);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 2 * span - 1, two_sectors),
                     VIRTIO_BLK_S_IOERR);
    assert_int_equal(
        ask_disk(&rig, VIRTIO_BLK_T_OUT, span, (struct vring_desc){DATA, 512, NEXT, 2}),
        VIRTIO_BLK_S_IOERR);
}

TEST(the_disk_reads_within_the_image_and_never_writes)
{
    const struct vring_desc two_sectors = {DATA, 1024, WRITE | NEXT, 2};
    RIG(rig);

    assert_int_equal(rig_read(&rig, DEVICE_DISK, VIRTIO_MMIO_CONFIG), RIG_DISK_SECTORS);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 6, two_sectors), VIRTIO_BLK_S_OK);
    assert_int_equal(rig.memory.base[DATA], 6);
    assert_int_equal(rig.memory.base[DATA + 1023], 7);
    assert_int_equal(rig_queue(&rig, DEVICE_DISK, 0)->used.items[0].len, 1025);
    assert_int_equal(rig.interrupts[DEVICE_DISK], 1);

    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 7, two_sectors), VIRTIO_BLK_S_IOERR);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, UINT64_C(1) << 55, two_sectors),
                     VIRTIO_BLK_S_IOERR);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_OUT, 0, (struct vring_desc){DATA, 512, NEXT, 2}),
                     VIRTIO_BLK_S_IOERR);
    assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 0, two_sectors), VIRTIO_BLK_S_OK);
    assert_int_equal(rig.memory.base[DATA], 0);
}

TEST(the_balloon_frees_only_whole_pages_that_are_reported)
{
    const unsigned reports = 2;
    const struct vring_desc uneven[] = {
        {PAGE_BYTES + 1, 3 * PAGE_BYTES - 2, WRITE | NEXT, 1},
        {PAGE_BYTES, 1, WRITE, 0},
    };
    const struct vring_desc past_the_ram = {3 * PAGE_BYTES, 2 * PAGE_BYTES, WRITE, 0};
    RIG(rig);
    uint8_t *ram = rig.memory.base;

    memset(ram + PAGE_BYTES, 9, 3 * PAGE_BYTES);
    assert_int_equal(rig_offer(&rig, DEVICE_BALLOON, reports, uneven, ARRAY_LEN(uneven)), 0);
    assert_int_equal(rig_queue(&rig, DEVICE_BALLOON, reports)->used.index, 1);
    assert_int_equal(rig.interrupts[DEVICE_BALLOON], 1);
    assert_int_equal(rig_offer(&rig, DEVICE_BALLOON, reports, &past_the_ram, 1), -EPROTO);
    for (size_t i = PAGE_BYTES; i < RIG_RAM_BYTES; i++)
        assert_int_equal(ram[i], i / PAGE_BYTES == 2 ? 0 : 9);
}

TEST(a_bad_chain_ends_the_guest)
{
    static const struct vring_desc bad[] = {
        {RIG_RAM_BYTES - 511, 512, WRITE | NEXT, 2},
        {UINT64_MAX - 255, 512, WRITE | NEXT, 2},
        {DATA, UINT32_MAX, WRITE | NEXT, 2},
        {DATA, 0, WRITE | NEXT, 2},
        {DATA, 512, WRITE | NEXT, 1},              /* loops */
        {DATA, 512, WRITE | NEXT, 0},              /* back to one that is read-only */
        {DATA, 512, WRITE | NEXT, RIG_QUEUE_SIZE}, /* past the table */
        {DATA, 512, WRITE | NEXT | VRING_DESC_F_INDIRECT, 2},
        {DATA, 512, 0, 0}, /* no status */
    };
    const struct vring_desc last_bytes = {RIG_RAM_BYTES - 512, 512, WRITE | NEXT, 2};

    for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
        RIG(rig);
        assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 0, last_bytes), VIRTIO_BLK_S_OK);
        assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 0, bad[i]), -EPROTO);
        assert_non_null(strstr(rig.err.text, "the guest misused its disk"));
    }
}

TEST(a_queue_is_checked_again_at_each_use)
{
    static const uint32_t changes[][2] = {
        {VIRTIO_MMIO_QUEUE_NUM, 0},          {VIRTIO_MMIO_QUEUE_NUM, 3},
        {VIRTIO_MMIO_QUEUE_NUM, 256},        {VIRTIO_MMIO_QUEUE_DESC_HIGH, 1},
        {VIRTIO_MMIO_QUEUE_AVAIL_LOW, 0x11}, {VIRTIO_MMIO_QUEUE_USED_LOW, RIG_RAM_BYTES - 4},
    };
    const struct vring_desc data = {DATA, 512, WRITE | NEXT, 2};

    for (size_t i = 0; i < ARRAY_LEN(changes); i++) {
        RIG(rig);
        assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 0, data), VIRTIO_BLK_S_OK);
        rig_write(&rig, DEVICE_DISK, VIRTIO_MMIO_QUEUE_SEL, 0);
        rig_write(&rig, DEVICE_DISK, changes[i][0], changes[i][1]);
        assert_int_equal(ask_disk(&rig, VIRTIO_BLK_T_IN, 0, data), -EPROTO);
    }
}

static void open_port(struct rig *rig)
{
    const struct virtio_console_control open = {0, VIRTIO_CONSOLE_PORT_OPEN, 1};

    memcpy(rig->memory.base + HEADER, &open, sizeof(open));
    assert_int_equal(rig_offer(rig, DEVICE_CHANNEL, CONTROL_FROM_GUEST,
                               &(struct vring_desc){HEADER, sizeof(open), 0, 0}, 1),
                     0);
}

TEST(the_channel_keeps_input_until_the_guest_has_opened_its_port)
{
    RIG(rig);
    const struct rig_queue *queue = rig_queue(&rig, DEVICE_CHANNEL, TO_GUEST);

    assert_int_equal(write_all(rig.channel[0], "abcdef", 6), 0);
    assert_int_equal(
        rig_offer(&rig, DEVICE_CHANNEL, TO_GUEST, &(struct vring_desc){DATA, 4, WRITE, 0}, 1), 0);
    assert_int_equal(queue->used.index, 0);

    open_port(&rig);
    assert_memory_equal(rig.memory.base + DATA, "abcd", 5);
    assert_int_equal(queue->used.flags, 0); /* it has run out, and so wants to hear of more */
    assert_int_equal(
        rig_offer(&rig, DEVICE_CHANNEL, TO_GUEST, &(struct vring_desc){DATA, 4, WRITE, 0}, 1), 0);
    assert_memory_equal(rig.memory.base + DATA, "efcd", 5);
    assert_int_equal(queue->used.items[1].len, 2);
}

TEST(a_slow_host_holds_the_guest_up_and_loses_nothing)
{
    const struct vring_desc link = {RIG_BUFFERS, RIG_RAM_BYTES - RIG_BUFFERS, 0, 0};
    AUTO_BUFFER struct buffer received = {0};
    RIG(rig);
    const struct rig_queue *queue = rig_queue(&rig, DEVICE_CHANNEL, FROM_GUEST);

    for (uint32_t i = 0; i < link.len; i++)
        rig.memory.base[link.addr + i] = (uint8_t)(i % 251);
    setsockopt(rig.channel[1], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int));
    assert_int_equal(rig_offer(&rig, DEVICE_CHANNEL, FROM_GUEST, &link, 1), 0);
    assert_int_equal(queue->used.index, 0);

    for (int turn = 0; turn < 100; turn++) {
        read_all(rig.channel[0], &received, MIB);
        assert_int_equal(bus_channel_ready(&rig.bus, &rig.err), 0);
    }
    assert_int_equal(queue->used.index, 1);
    assert_int_equal(received.len, link.len);
    assert_memory_equal(received.data, rig.memory.base + link.addr, link.len);
}

TEST(the_console_has_a_budget)
{
    AUTO_BUFFER struct buffer received = {0};
    RIG(rig);

    for (size_t i = 0; i < 3 * CONSOLE_MAX_BYTES; i++) {
        bus_port_access(&rig.bus, CONSOLE_PORT, &(uint8_t){'x'}, 1, true);
        if (i % PAGE_BYTES == 0)
            read_all(rig.console[0], &received, MIB);
    }
    assert_int_equal(received.len, CONSOLE_MAX_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_are_checked_with_their_lengths),
        cmocka_unit_test(each_layer_has_its_place_on_the_disk_with_zeros_after_it),
        cmocka_unit_test(the_disk_reads_within_the_image_and_never_writes),
        cmocka_unit_test(the_own_disk_is_written_and_discarded_within_its_size),
        cmocka_unit_test(the_balloon_frees_only_whole_pages_that_are_reported),
        cmocka_unit_test(a_bad_chain_ends_the_guest),
        cmocka_unit_test(a_queue_is_checked_again_at_each_use),
        cmocka_unit_test(the_channel_keeps_input_until_the_guest_has_opened_its_port),
        cmocka_unit_test(a_slow_host_holds_the_guest_up_and_loses_nothing),
        cmocka_unit_test(the_console_has_a_budget),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
