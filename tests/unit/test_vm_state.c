/* A virtual machine's snapshot files, without KVM. */
#include "base/io.h"
#include "unit.h"
#include "vmm/state.h"

#include <sys/mman.h>

#define RAM_BYTES (16 * MIB)

static struct error err;

static int decode_changed(void (*change)(struct state *))
{
    struct vcpu_state vcpu = {.registers.regs.rip = 0x1234, .msrs = {1, 0, {{0x10, 0, 99}}}};
    struct extent extents[] = {{0, 2 * MIB}, {4 * MIB, 12 * MIB}};
    struct state original = {RAM_BYTES, 1, .vcpus = &vcpu, .extents = {2, extents}};
    AUTO(state_done) struct state copy = {0};
    AUTO_BUFFER struct buffer file = {0};

    original.devices[DEVICE_DISK].queues[0] = (struct virtqueue){1, 2, 3, 4, 65535, true};
    if (change)
        change(&original);
    state_encode(&original, &file);

    for (size_t len = 0; len < file.len; len += 97) {
        struct cursor cut = cursor_over(file.data, len);
        assert_true(state_decode(&copy, &cut, &err) < 0);
        state_done(&copy);
    }
    struct cursor cur = cursor_over(file.data, file.len);
    int r = state_decode(&copy, &cur, &err);
    if (r == 0) {
        assert_memory_equal(copy.vcpus, &vcpu, sizeof(vcpu));
        assert_memory_equal(copy.extents.items, extents, sizeof(extents));
        assert_int_equal(copy.devices[DEVICE_DISK].queues[0].next, 65535);
    }
    return r;
}

static void past_the_ram(struct state *state)
{
    state->extents.items[1].size += 2 * MIB;
}

static void wrapping(struct state *state)
{
    state->extents.items[1].size = -4 * MIB;
}

static void overlapping(struct state *state)
{
    state->extents.items[1].offset = 0;
}

static void without_cpus(struct state *state)
{
    state->cpus = 0;
}

TEST(only_a_whole_and_sane_state_is_read)
{
    assert_int_equal(decode_changed(NULL), 0);
    assert_int_equal(decode_changed(past_the_ram), -EBADMSG);
    assert_int_equal(decode_changed(wrapping), -EBADMSG);
    assert_int_equal(decode_changed(overlapping), -EBADMSG);
    assert_int_equal(decode_changed(without_cpus), -EBADMSG);
}

TEST(a_later_format_is_refused_by_name)
{
    static const char file[] = "CL0CHEVM\4\0\0\0";
    struct cursor cur = cursor_over(file, sizeof(file));
    AUTO(state_done) struct state read = {0};

    assert_int_equal(state_decode(&read, &cur, &err), -EPROTONOSUPPORT);
    assert_non_null(strstr(err.text, "format 4"));
}

TEST(clones_see_the_saved_memory_and_not_each_others_writes)
{
    AUTO(memory_done) struct memory original = {0}, first = {0}, second = {0};
    AUTO(extents_done) struct extents saved = {0};
    AUTO_CLOSE int fd = memfd_create("memory", 0);

    assert_int_equal(memory_create(&original, RAM_BYTES, &err), 0);
    original.base[0] = original.base[2 * MIB + 5] = original.base[RAM_BYTES - 1] = 7;
    assert_int_equal(memory_file_save(&original, fd, &saved, &err), 0);
    assert_int_equal(saved.count, 2);
    assert_int_equal(saved.items[0].size + saved.items[1].size, 6 * MIB);

    assert_int_equal(memory_create(&first, RAM_BYTES, &err), 0);
    assert_int_equal(memory_create(&second, RAM_BYTES, &err), 0);
    assert_int_equal(memory_file_map(&first, fd, &saved, &err), 0);
    assert_int_equal(memory_file_map(&second, fd, &saved, &err), 0);
    memset(first.base, 1, RAM_BYTES);
    assert_int_equal(memcmp(second.base, original.base, RAM_BYTES), 0);

    assert_int_equal(ftruncate(fd, MIB), 0);
    assert_int_equal(memory_file_map(&second, fd, &saved, &err), -EBADMSG);
}

TEST(what_a_clone_frees_is_left_out_of_its_own_snapshot)
{
    AUTO(memory_done) struct memory original = {0}, clone = {0};
    AUTO(extents_done) struct extents saved = {0}, found = {0}, again = {0};
    AUTO_CLOSE int fd = memfd_create("memory", 0), second_fd = memfd_create("second", 0);
    uint8_t byte = 0;

    assert_int_equal(memory_create(&original, RAM_BYTES, &err), 0);
    memset(original.base + 3 * MIB, 7, 4 * MIB);
    original.base[RAM_BYTES - 1] = 7;
    assert_int_equal(memory_file_save(&original, fd, &saved, &err), 0);
    assert_int_equal(memory_create(&clone, RAM_BYTES, &err), 0);
    assert_int_equal(memory_file_find_extents(&clone, fd, &found, &err), 0);
    assert_int_equal(found.count, 2);
    assert_memory_equal(found.items, saved.items, 2 * sizeof(struct extent));
    assert_int_equal(memory_file_map(&clone, fd, &found, &err), 0);

    memset(clone.base + 6 * MIB, 1, 2 * PAGE_BYTES);
    assert_int_equal(memory_release(&clone, 2 * MIB, 4 * MIB, &err), 0);
    assert_int_equal(memory_release(&clone, 6 * MIB, PAGE_BYTES, &err), 0);
    assert_int_equal(memory_release(&clone, RAM_BYTES - 2 * MIB, 4 * MIB, &err), -EPROTO);
    assert_int_equal(clone.base[6 * MIB], 7); /* a part of a huge page is the snapshot's again */
    assert_int_equal(clone.base[6 * MIB + PAGE_BYTES], 1);
    assert_int_equal(read_exactly_at(fd, &byte, 1, 3 * MIB), 0);
    assert_int_equal(byte, 7);

    assert_int_equal(memory_file_save(&clone, second_fd, &again, &err), 0);
    assert_int_equal(again.count, 2);
    assert_int_equal(again.items[0].offset, 6 * MIB);
}

TEST(earlier_formats_have_fewer_devices)
{
    const size_t version_at = 8, device_bytes = 36 + 36 * VIRTIO_MAX_QUEUES;
    const size_t vcpu_bytes = sizeof(struct vcpu_registers) + 4;
    struct vcpu_state vcpu = {.registers.regs.rip = 0x1234};
    const struct state original = {RAM_BYTES, 1, .devices[DEVICE_DISK].status = 15, .vcpus = &vcpu};
    AUTO_BUFFER struct buffer file = {0};

    state_encode(&original, &file);
    for (uint8_t version = 2; version >= 1; version--) {
        AUTO(state_done) struct state copy = {0};
        file.data[version_at] = version;
        file.len -= device_bytes;
        uint8_t *vcpu_at = file.data + file.len - vcpu_bytes;
        memmove(vcpu_at, vcpu_at + device_bytes, vcpu_bytes);

        struct cursor cur = cursor_over(file.data, file.len);
        assert_int_equal(state_decode(&copy, &cur, &err), 0);
        assert_int_equal(copy.devices[DEVICE_DISK].status, 15);
        assert_int_equal(copy.vcpus[0].registers.regs.rip, 0x1234);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_whole_and_sane_state_is_read),
        cmocka_unit_test(a_later_format_is_refused_by_name),
        cmocka_unit_test(clones_see_the_saved_memory_and_not_each_others_writes),
        cmocka_unit_test(what_a_clone_frees_is_left_out_of_its_own_snapshot),
        cmocka_unit_test(earlier_formats_have_fewer_devices),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
