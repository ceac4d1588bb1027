/* The monitor's calls to KVM, against a model of the hosts that the tests have no access to. */
#include "unit.h"
#include "vmm/probe.h"
#include "vmm/snapshot.h"

#include <stdatomic.h>
#include <sys/mman.h>

#define HOST_KHZ 2000000
#define SECOND (UINT64_C(1000) * HOST_KHZ)
#define MSR_TSC 0x10
#define MSR_SPEC_CTRL 0x48
#define MSR_LSTAR 0xc0000082
#define KVM_FD (-2)

static struct error err;

static struct model {
    bool can_scale, ignores_counter;
    uint32_t unknown_msr;

    struct {
        int fd;
        uint32_t khz;
        uint64_t counter;
    } vcpus[2];
    unsigned vcpu_count;
    uint64_t last_written, lstar;
    bool has_run, has_counters_removed;
    atomic_bool line_is_high;
    atomic_uint interrupts;
} kvm;

/* As before Linux 6.7, where a new vCPU's 0 is the first write. No time passes here. */
static void write_counter(uint64_t *counter, uint64_t value)
{
    if (!kvm.ignores_counter && llabs((int64_t)(value - kvm.last_written)) >= (int64_t)SECOND)
        kvm.last_written = value;
    *counter = kvm.last_written;
}

static int access_msrs(unsigned id, struct msr_values *msrs, bool writes)
{
    for (uint32_t i = 0; i < msrs->count; i++) {
        struct kvm_msr_entry *msr = &msrs->entries[i];
        if (msr->index == kvm.unknown_msr)
            return (int)i;
        if (!writes)
            msr->data = msr->index == MSR_TSC ? kvm.vcpus[id].counter : 0;
        else if (msr->index == MSR_TSC)
            write_counter(&kvm.vcpus[id].counter, msr->data);
        else if (msr->index == MSR_LSTAR)
            kvm.lstar = msr->data;
    }
    return (int)msrs->count;
}

/* A first entry is slow, and from Linux 6.12 on a signal makes it fail. */
static int run(int fd)
{
    const struct kvm_run stopped = {.exit_reason = KVM_EXIT_IO};

    if (kvm.has_run) {
        usleep(5000);
        errno = EINTR;
        return -1;
    }
    kvm.has_run = true;
    if (usleep(20000) < 0) {
        errno = ENOMEM;
        return -1;
    }
    return pwrite(fd, &stopped, sizeof(stopped), 0) < 0 ? -1 : 0;
}

/* Only a rising edge interrupts. It wakes a vCPU, which may then take the caller's core. */
static int set_line(const struct kvm_irq_level *line)
{
    bool was_high = atomic_exchange(&kvm.line_is_high, line->level);

    if (line->level && !was_high) {
        kvm.interrupts++;
        usleep(50000);
    }
    return 0;
}

int __wrap_ioctl(int fd, unsigned long request, void *argument);
int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
    unsigned id = fd == kvm.vcpus[1].fd;

    switch (request) {
    case KVM_GET_API_VERSION:
        return KVM_API_VERSION;
    case KVM_CHECK_EXTENSION:
        return (uint32_t)(uintptr_t)argument != KVM_CAP_TSC_CONTROL || kvm.can_scale;
    case KVM_ENABLE_CAP:
        kvm.has_counters_removed =
            kvm.vcpu_count == 0 &&
            ((struct kvm_enable_cap *)argument)->cap == KVM_CAP_PMU_CAPABILITY &&
            ((struct kvm_enable_cap *)argument)->args[0] == KVM_PMU_CAP_DISABLE;
        return 0;
    case KVM_GET_SUPPORTED_CPUID:
    case KVM_GET_MSR_INDEX_LIST:
        *(uint32_t *)argument = 0;
        return 0;
    case KVM_GET_VCPU_MMAP_SIZE:
        return sizeof(struct kvm_run);
    case KVM_CREATE_VCPU:
        fd = kvm.vcpus[kvm.vcpu_count++].fd = memfd_create("vcpu", 0);
        return ftruncate(fd, sizeof(struct kvm_run)) < 0 ? -1 : fd;
    case KVM_GET_TSC_KHZ:
        return (int)(kvm.vcpus[id].khz ?: HOST_KHZ);
    case KVM_SET_TSC_KHZ:
        kvm.vcpus[id].khz = (uint32_t)(uintptr_t)argument;
        return 0;
    case KVM_GET_MSRS:
    case KVM_SET_MSRS:
        return access_msrs(id, argument, request == KVM_SET_MSRS);
    case KVM_GET_REGS:
        ((struct kvm_regs *)argument)->rbx = UINT32_MAX; /* turns of the probe's loop */
        return 0;
    case KVM_RUN:
        return run(fd);
    case KVM_IRQ_LINE:
        return set_line(argument);
    default:
        return 0;
    }
}

static int restore(struct model host, uint32_t khz, uint64_t counter)
{
    const struct vcpu_state vcpu = {
        .msrs = {3, 0, {{MSR_TSC, 0, counter}, {MSR_SPEC_CTRL, 0, 1}, {MSR_LSTAR, 0, 7}}}};
    const struct state saved = {16 * MIB, 2, .tsc_khz = khz,
                                .vcpus = (struct vcpu_state[]){vcpu, vcpu}};
    AUTO_CLOSE int state_fd = memfd_create("state", 0);
    AUTO_CLOSE int memory_fd = memfd_create("memory", 0);
    AUTO_BUFFER struct buffer file = {0};
    static struct bus bus;
    struct vm vm = {0};

    kvm = host;
    state_encode(&saved, &file);
    assert_int_equal(pwrite(state_fd, file.data, file.len, 0), file.len);
    assert_int_equal(ftruncate(memory_fd, 16 * MIB), 0);
    int r = snapshot_restore(&vm, &bus, KVM_FD, false,
                             &(struct snapshot_files){state_fd, memory_fd}, &err);
    free(vm.vcpus);
    return r;
}

TEST(the_counter_of_a_guests_first_second_is_restored)
{
    for (uint64_t counter = SECOND / 2; counter < 10 * SECOND; counter *= 4) {
        assert_int_equal(restore((struct model){0}, HOST_KHZ, counter), 0);
        assert_int_equal(kvm.vcpus[0].counter, counter);
        assert_int_equal(kvm.vcpus[1].counter, counter);
    }
    assert_int_equal(restore((struct model){.ignores_counter = true}, HOST_KHZ, SECOND), -EIO);
}

TEST(another_rate_is_scaled_where_that_can_be_done)
{
    assert_int_equal(restore((struct model){.can_scale = true}, 2400000, 9 * SECOND), 0);
    assert_int_equal(kvm.vcpus[0].khz, 2400000);
    assert_int_equal(kvm.vcpus[1].khz, 2400000);
    assert_int_equal(restore((struct model){0}, HOST_KHZ + 400, 9 * SECOND), 0);
    assert_int_equal(restore((struct model){0}, HOST_KHZ + 600, 9 * SECOND), -ENOEXEC);
}

TEST(only_a_register_that_the_guest_needs_is_missed)
{
    assert_int_equal(restore((struct model){.unknown_msr = MSR_SPEC_CTRL}, HOST_KHZ, SECOND), 0);
    assert_int_equal(kvm.lstar, 7);
    assert_true(restore((struct model){.unknown_msr = MSR_LSTAR}, HOST_KHZ, SECOND) < 0);
}

TEST(a_guest_has_no_performance_counters)
{
    assert_int_equal(restore((struct model){0}, HOST_KHZ, SECOND), 0);
    assert_true(kvm.has_counters_removed);
}

TEST(a_slow_first_entry_is_not_a_broken_kvm)
{
    kvm = (struct model){0};
    assert_int_equal(probe_speed(KVM_FD, &err), 0);
}

static void *interrupt(void *vm)
{
    vm_interrupt(vm, DEVICE_LINE(DEVICE_DISK));
    return NULL;
}

TEST(overlapping_interrupts_both_arrive)
{
    struct vm vm;
    pthread_t first;

    kvm = (struct model){0};
    assert_int_equal(vm_create(&vm, KVM_FD, &(struct vm_spec){16 * MIB, .cpus = 2}, &err), 0);
    assert_int_equal(pthread_create(&first, NULL, interrupt, &vm), 0);
    while (kvm.interrupts == 0)
        usleep(100);
    interrupt(&vm);
    assert_int_equal(pthread_join(first, NULL), 0);
    free(vm.vcpus);
    assert_int_equal(kvm.interrupts, 2);
    assert_false(kvm.line_is_high);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_counter_of_a_guests_first_second_is_restored),
        cmocka_unit_test(another_rate_is_scaled_where_that_can_be_done),
        cmocka_unit_test(only_a_register_that_the_guest_needs_is_missed),
        cmocka_unit_test(a_guest_has_no_performance_counters),
        cmocka_unit_test(a_slow_first_entry_is_not_a_broken_kvm),
        cmocka_unit_test(overlapping_interrupts_both_arrive),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
