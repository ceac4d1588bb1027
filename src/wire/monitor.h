/* How the host starts cloche-vmm, the KVM monitor, and what it can ask of it.
 *
 *     cloche-vmm probe                      times the host's KVM; see probe.h
 *     cloche-vmm boot MIB CPUS ARGUMENTS    starts a kernel with that command line
 *     cloche-vmm restore                    continues a snapshot
 *     cloche-vmm resume                     the same, for one that has no working set
 *     cloche-vmm record                     the same, noting which pages the guest touches
 *
 * The monitor opens no file. All that it needs is among its descriptors.
 */
#pragma once

#define MONITOR_MAX_CPUS 255
#define MONITOR_EXIT_SLOW 3 /* the probe's status if KVM works, but is too slow to use */

enum monitor_fd {
    MONITOR_CHANNEL_FD = 0, /* a stream socket, joined to the guest's virtio port */
    MONITOR_LOG_FD = 2,     /* the guest's console, and the monitor's own last words */
    MONITOR_KVM_FD,
    MONITOR_CONTROL_FD, /* packets of enum monitor_request */
    MONITOR_SCRATCH_FD, /* the guest's own disk */

    /* To boot. */
    MONITOR_KERNEL_FD, /* an ELF file with a PVH entry point */
    MONITOR_INITRAMFS_FD,

    /* To restore or record. */
    MONITOR_STATE_FD = MONITOR_KERNEL_FD,
    MONITOR_MEMORY_FD,
    MONITOR_WORKING_SET_FD, /* only to restore */

    MONITOR_DISK_FD, /* the image's lowest layer. Each descriptor after it is another */
};

/* A request to save is u64, a number of the host's choice. The monitor stops the guest, fills the
 * empty files that come attached, and answers with one of the last two, which begin with that
 * number.
 */
enum monitor_request {
    MONITOR_SAVE_SNAPSHOT = 1, /* the state, then the memory */
    MONITOR_SAVE_WORKING_SET,
    MONITOR_CONTINUE,    /* once the host has copied the guest's disk; it has no answer */
    MONITOR_SAVE_MEMORY, /* only of QEMU's shim, and once QEMU has stopped the guest */
    MONITOR_DONE,
    MONITOR_FAILED, /* then str why */
};
