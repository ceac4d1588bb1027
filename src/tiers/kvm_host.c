#include "tiers/kvm_host.h"

#include "base/cache.h"
#include "base/io.h"
#include "jail/seccomp.h"
#include "wire/monitor.h"

#include <mntent.h>
#include <sys/utsname.h>

#define DEVICE "/dev/kvm"
#define TOPIC "kvm-speed-v1"
#define PROBE_TIMEOUT_MS 10000

int kvm_host_open(struct error *err)
{
    int fd = open(DEVICE, O_RDWR | O_CLOEXEC);

    if (fd >= 0)
        return fd;
    if (errno == ENOENT || errno == ENODEV || errno == ENXIO)
        return err_set(err, -ENODEV, "this host has no KVM");
    if (errno == EACCES || errno == EPERM)
        return err_set(err, -EACCES,
                       "no permission to open " DEVICE "; join its group, or in a container pass "
                       "the device in");
    return err_sys(err, "open " DEVICE);
}

struct jail_spec kvm_host_jail(const char *monitor, struct jail_mount mounts[2])
{
    mounts[0] = (struct jail_mount){JAIL_EMPTY, "", NULL, -1};
    mounts[1] = (struct jail_mount){JAIL_BIND, KVM_MONITOR, monitor, -1};
    return (struct jail_spec){
        .mounts = mounts,
        .mount_count = 2,
        .seccomp = &seccomp_monitor_starting,
    };
}

static int time_kvm(const char *monitor, int kvm_fd, struct error *err)
{
    struct jail_mount mounts[2];
    struct jail_spec spec = kvm_host_jail(monitor, mounts);
    int status = 0;

    spec.argv = (const char *const[]){"/" KVM_MONITOR, "probe", NULL};
    spec.more_fds = &kvm_fd;
    spec.more_fd_count = 1;
    int r = jail_complete(&spec, PROBE_TIMEOUT_MS, &status, err);
    if (r < 0 && status == MONITOR_EXIT_SLOW)
        return err_set(err, -ETIME,
                       "this host's KVM interprets a guest's kernel instead of running it, as PVM "
                       "does; use a host with hardware or nested virtualization");
    return r < 0 ? err_wrap(err, -EIO, "KVM cannot run a small test guest") : 0;
}

int kvm_host_check(const struct home *home, struct error *err)
{
    AUTO_CLOSE int kvm_fd = kvm_host_open(err);
    char monitor[PATH_MAX];
    struct digest digest;

    if (kvm_fd < 0)
        return kvm_fd;
    int r = helper_path(KVM_MONITOR, monitor, err);
    if (r < 0)
        return r;

    /* The device's node is made anew whenever KVM is loaded. */
    digest_init(&digest);
    if (digest_add_identity(&digest, DEVICE) < 0 || digest_add_identity(&digest, monitor) < 0)
        return err_sys(err, "examine " DEVICE);
    struct digest_hex key = digest_finish(&digest);
    if (cache_recall(home, TOPIC, &key, &r, err))
        return r;

    r = jail_prepare(err);
    if (r < 0)
        return r; /* which is no verdict on KVM */
    r = time_kvm(monitor, kvm_fd, err);
    cache_remember(home, TOPIC, &key, r, err);
    return r;
}

const char *kvm_host_state(int verdict)
{
    switch (verdict) {
    case 0:
        return "usable";
    case -ENODEV:
        return "absent";
    case -EACCES:
    case -EPERM:
        return "denied";
    case -ETIME:
        return "slow";
    default:
        return "broken";
    }
}

const char *kvm_host_warning(void)
{
    AUTO_FCLOSE FILE *mounts = setmntent("/proc/self/mounts", "re");
    struct utsname host;

    /* Each new machine moves a thread of KVM's between cgroups, which in these waits for RCU. */
    if (!mounts || uname(&host) < 0 || strverscmp(host.release, "6.0") < 0 ||
        strverscmp(host.release, "6.12") >= 0)
        return "";
    for (const struct mntent *entry; (entry = getmntent(mounts));) {
        if (str_starts(entry->mnt_type, "cgroup") && hasmntopt(entry, "favordynmods"))
            return "";
    }
    return "this kernel is slow to create each virtual machine; update it to Linux 6.12, or run: "
           "sudo mount -o remount,favordynmods /sys/fs/cgroup";
}
