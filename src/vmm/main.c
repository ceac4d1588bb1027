/* cloche-vmm: runs one Linux guest on KVM. wire/monitor.h says how it is started.
 *
 *     main thread    waits for the channel and for the host's requests
 *     vCPU threads   run the guest, and serve its accesses to devices
 *
 * It starts in a jail with no files but itself, under a filter that allows only what setting up
 * needs. Before the guest's first instruction it closes what it has finished with, and adds a
 * filter that allows only what running needs.
 */
#include "base/packet.h"
#include "jail/seccomp.h"
#include "vmm/answer.h"
#include "vmm/boot.h"
#include "vmm/probe.h"
#include "vmm/runner.h"
#include "vmm/snapshot.h"
#include "vmm/working_set.h"
#include "wire/monitor.h"
#include "wire/vm_layers.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

struct monitor {
    struct vm vm;
    struct bus bus;
    struct runner runner;
    bool is_stopped;
};

static int boot(struct monitor *monitor, char **args, struct error *err)
{
    uint64_t mib = MIN(strtoull(args[0], NULL, 10), UINT32_MAX);
    unsigned cpus = (unsigned)MIN(strtoul(args[1], NULL, 10), UINT16_MAX);
    struct boot boot = {MONITOR_KERNEL_FD, MONITOR_INITRAMFS_FD, args[2], cpus};
    uint32_t entry = 0;

    int r = vm_create(&monitor->vm, MONITOR_KVM_FD, &(struct vm_spec){mib * MIB, cpus, false, NULL},
                      err);
    if (r < 0)
        return r;
    r = boot_load(&monitor->vm.memory, &boot, &entry, err);
    if (r < 0)
        return r;
    r = vm_set_entry(&monitor->vm, entry, BOOT_INFO_ADDRESS, err);
    if (r < 0)
        return r;
    close(MONITOR_KERNEL_FD);
    close(MONITOR_INITRAMFS_FD);
    return 0;
}

static int restore(struct monitor *monitor, bool record, bool has_working_set, struct error *err)
{
    const struct snapshot_files files = {MONITOR_STATE_FD, MONITOR_MEMORY_FD};

    int r = snapshot_restore(&monitor->vm, &monitor->bus, MONITOR_KVM_FD, record, &files, err);
    if (r < 0)
        return r;
    if (record)
        r = working_set_begin(&monitor->vm, MONITOR_MEMORY_FD, err);
    else if (has_working_set)
        r = working_set_prefault(&monitor->vm, MONITOR_WORKING_SET_FD, err);
    close(MONITOR_STATE_FD);
    close(MONITOR_MEMORY_FD);
    if (has_working_set)
        close(MONITOR_WORKING_SET_FD);
    return r;
}

static int answer_request(struct monitor *monitor, struct error *err)
{
    AUTO_PACKET struct packet request = {0};
    const int *fds = request.fds;
    int r;

    if (packet_receive(MONITOR_CONTROL_FD, &request) < 0)
        return err_sys(err, "hear from the host");
    bool stops = request.type != MONITOR_CONTINUE;
    if (stops && !monitor->is_stopped)
        runner_stop(&monitor->runner);
    if (!stops && monitor->is_stopped)
        runner_go(&monitor->runner);
    monitor->is_stopped = stops;
    if (!stops)
        return 0;

    if (request.type == MONITOR_SAVE_SNAPSHOT && request.fd_count == 2)
        r = snapshot_save(&monitor->vm, &monitor->bus, &(struct snapshot_files){fds[0], fds[1]},
                          err);
    else if (request.type == MONITOR_SAVE_WORKING_SET && request.fd_count == 1)
        r = working_set_save(&monitor->vm, fds[0], err);
    else
        r = err_set(err, -EPROTO, "request %u is not valid", request.type);
    return answer_host(MONITOR_CONTROL_FD, &request, r, err);
}

static int watch(int epoll_fd, int fd, uint32_t events)
{
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int run(struct monitor *monitor, struct error *err)
{
    /* Edge-triggered: the channel always works until the socket or the guest holds it up. */
    AUTO_CLOSE int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (epoll_fd < 0 || watch(epoll_fd, MONITOR_CHANNEL_FD, EPOLLIN | EPOLLOUT | EPOLLET) < 0 ||
        watch(epoll_fd, MONITOR_CONTROL_FD, EPOLLIN) < 0)
        return err_sys(err, "watch the channel");

    close(MONITOR_KVM_FD);
    int r = runner_init(&monitor->runner, &monitor->vm, &monitor->bus, err);
    if (r < 0)
        return r;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
                &seccomp_monitor_running) != 0)
        return err_sys(err, "confine the monitor");

    /* What the host has sent already is then there when the guest resumes. */
    r = bus_channel_ready(&monitor->bus, err);
    if (r < 0)
        return r;
    runner_go(&monitor->runner);
    while (r == 0) {
        struct epoll_event event;
        if (TEMP_FAILURE_RETRY(epoll_wait(epoll_fd, &event, 1, -1)) < 0)
            return err_sys(err, "wait for the host");
        r = event.data.fd == MONITOR_CONTROL_FD ? answer_request(monitor, err)
                                                : bus_channel_ready(&monitor->bus, err);
    }
    return r;
}

static size_t count_layers(void)
{
    size_t count = 0;

    while (count < VM_LAYERS_MAX && fcntl(MONITOR_DISK_FD + (int)count, F_GETFD) >= 0)
        count++;
    return count;
}

static int start(struct monitor *monitor, int count, char **args, struct error *err)
{
    const struct bus_wiring wiring = {
        .memory = &monitor->vm.memory,
        .device_fds = {[DEVICE_CHANNEL] = MONITOR_CHANNEL_FD,
                       [DEVICE_DISK] = MONITOR_DISK_FD,
                       [DEVICE_SCRATCH] = MONITOR_SCRATCH_FD},
        .layer_count = count_layers(),
        .console_fd = MONITOR_LOG_FD,
        .interrupt = vm_interrupt,
        .context = &monitor->vm,
    };
    const char *mode = count > 0 ? args[0] : "";
    bool boots = count == 4 && str_equal(mode, "boot");
    bool records = str_equal(mode, "record"), restores = str_equal(mode, "restore");

    if (str_equal(mode, "probe"))
        return probe_speed(MONITOR_KVM_FD, err);
    if (!boots && !records && !restores && !str_equal(mode, "resume"))
        return err_set(err, -EINVAL, "this program is started by cloche, inside a jail");

    if (!restores)
        close(MONITOR_WORKING_SET_FD); /* which only kept its place */
    int r = bus_init(&monitor->bus, &wiring, err);
    if (r < 0)
        return r;
    if (boots)
        r = boot(monitor, args + 1, err);
    else
        r = restore(monitor, records, restores, err);
    if (r < 0)
        return r;
    return run(monitor, err);
}

int main(int argc, char **argv)
{
    static struct monitor monitor;
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    int r = start(&monitor, argc - 1, argv + 1, &err);
    if (r == -ETIME)
        return MONITOR_EXIT_SLOW;
    if (r < 0)
        monitor_die(&err);
    return EXIT_SUCCESS;
}
