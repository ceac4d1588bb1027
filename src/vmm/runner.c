#include "vmm/runner.h"

#include "wire/monitor.h"

#include <signal.h>
#include <sys/ioctl.h>

#define KICK SIGUSR1
#define STACK_BYTES (128 * KIB)

struct vcpu_thread {
    struct runner *runner;
    const struct vcpu *vcpu;
    pthread_t id;
};

void monitor_die(const struct error *err)
{
    char line[sizeof(err->text) + 32];

    int len = snprintf(line, sizeof(line), "cloche-vmm: %s\n", err->text);
    _exit(write(MONITOR_LOG_FD, line, (size_t)len) < 0 ? 2 : EXIT_FAILURE);
}

static int handle_exit(struct bus *bus, struct kvm_run *run, struct error *err)
{
    switch (run->exit_reason) {
    case KVM_EXIT_MMIO:
        return bus_memory_access(bus, run->mmio.phys_addr, run->mmio.data,
                                 MIN(run->mmio.len, sizeof(run->mmio.data)), run->mmio.is_write,
                                 err);
    case KVM_EXIT_IO:
        for (size_t i = 0; i < run->io.count; i++)
            bus_port_access(bus, run->io.port,
                            (uint8_t *)run + run->io.data_offset + i * run->io.size, run->io.size,
                            run->io.direction == KVM_EXIT_IO_OUT);
        return 0;
    case KVM_EXIT_SHUTDOWN:
        /* A triple fault is how the guest reboots. Its console has already said why. */
        _exit(EXIT_SUCCESS);
    case KVM_EXIT_FAIL_ENTRY:
        return err_set(err, -EIO, "the processor refused the guest's state (reason %#llx)",
                       run->fail_entry.hardware_entry_failure_reason);
    case KVM_EXIT_INTERNAL_ERROR:
        return err_set(err, -EIO, "KVM cannot go on (internal error %u)", run->internal.suberror);
    default:
        return err_set(err, -EIO, "KVM stopped for the unexpected reason %u", run->exit_reason);
    }
}

/* Each thread says when it is through, so that the gate is never shut again on one that waits. */
static void pass_gate(struct runner *runner)
{
    pthread_mutex_lock(&runner->gate);
    pthread_mutex_unlock(&runner->gate);
    sem_post(&runner->started);
}

static void await_all(const struct runner *runner, sem_t *count)
{
    for (unsigned id = 0; id < runner->vm->cpus; id++)
        TEMP_FAILURE_RETRY(sem_wait(count));
}

static void *run_vcpu(void *argument)
{
    const struct vcpu_thread *thread = argument;
    struct kvm_run *run = thread->vcpu->run;
    struct error err;

    pass_gate(thread->runner);
    for (;;) {
        /* KVM completes an access only when it is entered again, so we stop on EINTR alone. */
        int r = 0;
        if (ioctl(thread->vcpu->fd, KVM_RUN, 0) == 0) {
            r = handle_exit(thread->runner->bus, run, &err);
        } else if (errno == EINTR &&
                   __atomic_exchange_n(&run->immediate_exit, 0, __ATOMIC_SEQ_CST)) {
            sem_post(&thread->runner->stopped);
            pass_gate(thread->runner);
        } else if (errno != EINTR && errno != EAGAIN) {
            r = err_sys(&err, "run the guest");
        }
        if (r < 0)
            monitor_die(&err);
    }
}

static void on_kick(int number)
{
    (void)number;
}

int runner_init(struct runner *runner, struct vm *vm, struct bus *bus, struct error *err)
{
    pthread_attr_t attributes;

    *runner = (struct runner){vm, bus, calloc(vm->cpus, sizeof(*runner->threads)),
                              .gate = PTHREAD_MUTEX_INITIALIZER};
    if (!runner->threads || sem_init(&runner->started, 0, 0) < 0 ||
        sem_init(&runner->stopped, 0, 0) < 0 || signal(KICK, on_kick) == SIG_ERR)
        return err_sys(err, "prepare the vCPUs' threads");
    pthread_mutex_lock(&runner->gate);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);

    int code = 0;
    for (unsigned id = 0; code == 0 && id < vm->cpus; id++) {
        struct vcpu_thread *thread = &runner->threads[id];
        *thread = (struct vcpu_thread){.runner = runner, .vcpu = &vm->vcpus[id]};
        code = pthread_create(&thread->id, &attributes, run_vcpu, thread);
    }
    pthread_attr_destroy(&attributes);
    errno = code;
    return code ? err_sys(err, "start a vCPU's thread") : 0;
}

void runner_go(struct runner *runner)
{
    pthread_mutex_unlock(&runner->gate);
}

void runner_stop(struct runner *runner)
{
    await_all(runner, &runner->started);
    pthread_mutex_lock(&runner->gate);
    for (unsigned id = 0; id < runner->vm->cpus; id++) {
        __atomic_store_n(&runner->vm->vcpus[id].run->immediate_exit, 1, __ATOMIC_SEQ_CST);
        pthread_kill(runner->threads[id].id, KICK);
    }
    await_all(runner, &runner->stopped);
}
