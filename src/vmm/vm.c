#include "vmm/vm.h"

#include "wire/monitor.h"

#include <asm/processor-flags.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

/* Three pages that older Intel processors need, just above KVM's default identity map. */
#define TSS_ADDRESS 0xfffbd000UL
#define MSR_MISC_ENABLE 0x1a0
#define FAST_STRINGS 1

static int check_kvm(int kvm_fd, struct error *err)
{
#define NAMED(capability)       \
    {                           \
        capability, #capability \
    }
    static const struct {
        long number;
        const char *name;
    } needed[] = {
        NAMED(KVM_CAP_IRQCHIP),        NAMED(KVM_CAP_TSC_DEADLINE_TIMER),
        NAMED(KVM_CAP_IMMEDIATE_EXIT), NAMED(KVM_CAP_XSAVE),
        NAMED(KVM_CAP_XCRS),           NAMED(KVM_CAP_DEBUGREGS),
        NAMED(KVM_CAP_VCPU_EVENTS),    NAMED(KVM_CAP_ADJUST_CLOCK),
        NAMED(KVM_CAP_GET_TSC_KHZ),
    };

    if (ioctl(kvm_fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return err_set(err, -ENOTSUP, "/dev/kvm does not speak KVM's stable API");
    for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
        if (ioctl(kvm_fd, KVM_CHECK_EXTENSION, needed[i].number) <= 0)
            return err_set(err, -ENOTSUP, "KVM lacks %s", needed[i].name);
    }
    return 0;
}

static int add_memory(const struct vm *vm, bool log_writes, struct error *err)
{
    for (unsigned slot = 0; slot < MEMORY_BANKS; slot++) {
        struct memory_bank bank = memory_bank(&vm->memory, slot);
        struct kvm_userspace_memory_region region = {
            .slot = slot,
            .flags = log_writes ? KVM_MEM_LOG_DIRTY_PAGES : 0,
            .guest_phys_addr = bank.address,
            .memory_size = bank.size,
            .userspace_addr = (uintptr_t)(vm->memory.base + bank.offset),
        };
        if (bank.size > 0 && ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &region) < 0)
            return err_sys(err, "give the guest its RAM");
    }
    return 0;
}

static int add_vcpus(struct vm *vm, int kvm_fd, const struct cpuid_signature *saved,
                     struct error *err)
{
    struct cpuid cpuid;

    int run_bytes = ioctl(kvm_fd, KVM_GET_VCPU_MMAP_SIZE, 0);
    vm->vcpus = calloc(vm->cpus, sizeof(*vm->vcpus));
    if (run_bytes < 0 || !vm->vcpus)
        return err_sys(err, "prepare the vCPUs");
    int r = cpuid_read_host(&cpuid, kvm_fd, err);
    if (r < 0)
        return r;
    r = cpuid_fit(&cpuid, vm->cpus, saved, err);
    if (r < 0)
        return r;
    vm->processor = cpuid_signature(&cpuid);

    for (unsigned id = 0; id < vm->cpus; id++) {
        struct vcpu *vcpu = &vm->vcpus[id];
        cpuid_set_id(&cpuid, id);
        vcpu->fd = ioctl(vm->fd, KVM_CREATE_VCPU, (unsigned long)id);
        if (vcpu->fd < 0 || ioctl(vcpu->fd, KVM_SET_CPUID2, &cpuid) < 0)
            return err_sys(err, "create vCPU %u", id);
        vcpu->run = mmap(NULL, (size_t)run_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu->fd, 0);
        if (vcpu->run == MAP_FAILED)
            return err_sys(err, "map vCPU %u", id);
    }
    return 0;
}

/* On AMD, four performance counters need no CPUID bit. Before Linux 5.18 they cannot be removed. */
static int remove_counters(const struct vm *vm, struct error *err)
{
    const struct kvm_enable_cap none = {KVM_CAP_PMU_CAPABILITY, .args = {KVM_PMU_CAP_DISABLE}};

    int choices = ioctl(vm->fd, KVM_CHECK_EXTENSION, KVM_CAP_PMU_CAPABILITY);
    if (choices > 0 && choices & KVM_PMU_CAP_DISABLE && ioctl(vm->fd, KVM_ENABLE_CAP, &none) < 0)
        return err_sys(err, "remove the performance counters");
    return 0;
}

int vm_create(struct vm *vm, int kvm_fd, const struct vm_spec *spec, struct error *err)
{
    *vm = (struct vm){
        .fd = -1,
        .cpus = spec->cpus,
        .msrs.count = STATE_MAX_MSRS,
        .line_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    if (spec->cpus < 1 || spec->cpus > MONITOR_MAX_CPUS)
        return err_set(err, -ERANGE, "a guest has from 1 to %d CPUs", MONITOR_MAX_CPUS);
    int r = check_kvm(kvm_fd, err);
    if (r < 0)
        return r;
    r = memory_create(&vm->memory, spec->memory_bytes, err);
    if (r < 0)
        return r;

    vm->fd = (int)TEMP_FAILURE_RETRY(ioctl(kvm_fd, KVM_CREATE_VM, 0));
    if (vm->fd < 0 || ioctl(vm->fd, KVM_SET_TSS_ADDR, TSS_ADDRESS) < 0 ||
        ioctl(kvm_fd, KVM_GET_MSR_INDEX_LIST, &vm->msrs) < 0)
        return err_sys(err, "create a virtual machine");
    /* The RAM comes first. Adding it waits for a grace period, and must queue behind the slow one
     * that adding the interrupt controllers begins. */
    r = add_memory(vm, spec->log_writes, err);
    if (r < 0)
        return r;
    if (ioctl(vm->fd, KVM_CREATE_IRQCHIP, 0) < 0)
        return err_sys(err, "create the interrupt controllers");
    r = remove_counters(vm, err);
    if (r < 0)
        return r;
    return add_vcpus(vm, kvm_fd, spec->processor, err);
}

/* Firmware would do this. Without it, Linux on Intel avoids its fastest ways to copy memory. */
static int enable_fast_strings(const struct vcpu *vcpu)
{
    struct msr_values msrs = {.count = 1, .entries[0].index = MSR_MISC_ENABLE};

    if (ioctl(vcpu->fd, KVM_GET_MSRS, &msrs) < 0)
        return -1;
    msrs.entries[0].data |= FAST_STRINGS;
    return ioctl(vcpu->fd, KVM_SET_MSRS, &msrs);
}

int vm_set_entry(const struct vm *vm, uint32_t entry, uint32_t argument, struct error *err)
{
    enum {
        DATA = 3,
        CODE = 11,
        BUSY_TSS = 11
    }; /* types, marked as accessed, which VMX checks */
    const struct kvm_segment flat = {.limit = UINT32_MAX, .present = 1, .db = 1, .s = 1, .g = 1};
    const struct kvm_regs regs = {.rip = entry, .rbx = argument, .rflags = X86_EFLAGS_FIXED};
    int fd = vm->vcpus[0].fd;
    struct kvm_sregs special;

    if (ioctl(fd, KVM_GET_SREGS, &special) < 0)
        return err_sys(err, "read the first vCPU's registers");
    special.cs = special.ds = flat;
    special.cs.selector = 0x08;
    special.cs.type = CODE;
    special.ds.selector = 0x10;
    special.ds.type = DATA;
    special.es = special.fs = special.gs = special.ss = special.ds;
    special.tr =
        (struct kvm_segment){.selector = 0x18, .limit = 0x67, .type = BUSY_TSS, .present = 1};
    special.cr0 = X86_CR0_PE | X86_CR0_ET;
    if (ioctl(fd, KVM_SET_SREGS, &special) < 0 || ioctl(fd, KVM_SET_REGS, &regs) < 0)
        return err_sys(err, "set the first vCPU's registers");

    for (unsigned id = 0; id < vm->cpus; id++) {
        if (enable_fast_strings(&vm->vcpus[id]) < 0)
            return err_sys(err, "set up vCPU %u", id);
    }
    return 0;
}

/* KVM ignores the raising of a line that is still high, and the guest would then wait for ever for
 * work that is done. So threads take turns. */
void vm_interrupt(void *context, unsigned line)
{
    struct vm *vm = context;

    pthread_mutex_lock(&vm->line_lock);
    ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){.irq = line, .level = 1});
    ioctl(vm->fd, KVM_IRQ_LINE, &(struct kvm_irq_level){.irq = line, .level = 0});
    pthread_mutex_unlock(&vm->line_lock);
}
