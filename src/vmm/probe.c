#include "vmm/probe.h"

#include "base/clock.h"
#include "vmm/vm.h"

#include <signal.h>
#include <sys/ioctl.h>
#include <sys/time.h>

#define LOOP_ADDRESS 2
#define ROUND_US 2000
#define ROUNDS 50 /* at most; a busy host can take any one of them away from the guest */
#define NATIVE_TURNS 1000000
#define SLOWEST_ACCEPTED 20 /* times the native loop; hardware gives about 1, and PVM over 1000 */

static struct kvm_run *run;

/* Also covers a signal that comes just before KVM_RUN. */
static void on_alarm(int number)
{
    (void)number;
    run->immediate_exit = 1;
}

static uint64_t native_turns_per_ms(void)
{
    uint64_t began = clock_us();

    for (uint32_t turn = 0; turn < NATIVE_TURNS; turn++)
        __asm__ volatile("" : "+r"(turn));
    return UINT64_C(1000) * NATIVE_TURNS / (clock_us() - began + 1);
}

/* A machine's first entry sets KVM's own threads up, and fails if a signal comes meanwhile. */
static int enter_once(const struct vm *vm, struct error *err)
{
    int r = vm_set_entry(vm, 0, 0, err);
    if (r < 0)
        return r;
    if (TEMP_FAILURE_RETRY(ioctl(vm->vcpus[0].fd, KVM_RUN, 0)) < 0)
        return err_sys(err, "enter a guest");
    if (run->exit_reason != KVM_EXIT_IO)
        return err_set(err, -EIO, "KVM cannot run one instruction (exit %u)", run->exit_reason);
    run->immediate_exit = 1; /* KVM completes that instruction only when it is entered again */
    ioctl(vm->vcpus[0].fd, KVM_RUN, 0);
    return 0;
}

static int guest_turns_per_ms(const struct vm *vm, uint64_t *ret_turns, struct error *err)
{
    struct kvm_regs regs;

    int r = vm_set_entry(vm, LOOP_ADDRESS, 0, err);
    if (r < 0)
        return r;
    uint64_t began = clock_us();
    run->immediate_exit = 0;
    if (setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = ROUND_US}, NULL) < 0)
        return err_sys(err, "set a timer");
    if (ioctl(vm->vcpus[0].fd, KVM_RUN, 0) == 0)
        return err_set(err, -EIO, "KVM cannot run a plain loop (exit %u)", run->exit_reason);
    if (errno != EINTR || ioctl(vm->vcpus[0].fd, KVM_GET_REGS, &regs) < 0)
        return err_sys(err, "run a guest");
    *ret_turns = 1000 * regs.rbx / (clock_us() - began + 1);
    return 0;
}

int probe_speed(int kvm_fd, struct error *err)
{
    /* out %al, $0x80; again: inc %ebx; jmp again */
    static const uint8_t code[] = {0xe6, 0x80, 0x43, 0xeb, 0xfd};
    static struct vm vm;
    uint64_t native = 0;

    int r = vm_create(&vm, kvm_fd, &(struct vm_spec){HUGE_PAGE_BYTES, 1, false, NULL}, err);
    if (r < 0)
        return r;
    memcpy(vm.memory.base, code, sizeof(code));
    run = vm.vcpus[0].run;
    r = enter_once(&vm, err);
    if (r < 0)
        return r;
    signal(SIGALRM, on_alarm);

    /* The best of three, so that losing the CPU cannot make a slow guest seem fast. */
    for (int round = 0; round < 3; round++) {
        uint64_t turns = native_turns_per_ms();
        native = MAX(native, turns);
    }
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t turns = 0;
        r = guest_turns_per_ms(&vm, &turns, err);
        if (r < 0 || turns * SLOWEST_ACCEPTED >= native)
            return r;
    }
    return err_set(err, -ETIME, "KVM is too slow");
}
