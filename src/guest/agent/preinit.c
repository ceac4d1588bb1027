/* The first process of a virtual machine. It gives the agent what a jail or runsc would have:
 *
 *     preinit     loads the drivers, mounts the image and the disk, opens the channel
 *     └─ agent    PID 1 of a namespace, so it sees no kernel threads and its exit is no panic
 *
 * What the agent says on standard error goes to the kernel's log, and so to the host. When the
 * agent ends, so does the machine.
 */
#include "base/io.h"
#include "base/process.h"
#include "base/walk.h"
#include "wire/protocol.h"
#include "wire/vm_layers.h"

#include <glob.h>
#include <linux/blkpg.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#define ROOT "/image"
#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)
#define LINE_BYTES 900 /* the kernel refuses a record of 1 KiB */
#define DEVICE_WAIT_MS 20000

static int load_module(void *context, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY);

    (void)context;
    if (fd < 0 || syscall(SYS_finit_module, fd, "", 0) < 0)
        return err_sys(err, "load %s", entry->name);
    return 0;
}

/* A driver may find its device after its module has loaded, and may create the node some time
 * before it can be opened. Returns the descriptor. */
static int open_device(const char *pattern, int flags, struct error *err)
{
    for (int waited_ms = 0; waited_ms < DEVICE_WAIT_MS; waited_ms++) {
        AUTO(globfree) glob_t found = {0};
        if (glob(pattern, 0, NULL, &found) == 0) {
            int fd = open(found.gl_pathv[0], flags);
            if (fd >= 0)
                return fd;
            if (errno != ENXIO)
                return err_sys(err, "open %s", found.gl_pathv[0]);
        }
        usleep(1000);
    }
    return err_set(err, -ENODEV, "%s did not appear", pattern);
}

/* The two disks come in either order. The image is the one that is read-only. */
static int find_disks(const char **ret_image, const char **ret_own, struct error *err)
{
    static const char *const disks[] = {"/dev/vda", "/dev/vdb"};
    int is_read_only = 0;

    AUTO_CLOSE int first = open_device(disks[0], O_RDONLY, err);
    if (first < 0)
        return first;
    AUTO_CLOSE int second = open_device(disks[1], O_RDONLY, err);
    if (second < 0)
        return second;
    if (ioctl(second, BLKROGET, &is_read_only) < 0)
        return err_sys(err, "tell the disks apart");
    *ret_image = disks[is_read_only != 0];
    *ret_own = disks[is_read_only == 0];
    return 0;
}

static int mount_read_only(const char *source, const char *target, const char *type,
                           const char *options, struct error *err)
{
    if (mkdir(target, 0755) < 0 ||
        mount(source, target, type, MS_RDONLY | MS_NOSUID | MS_NODEV, options) < 0)
        return err_sys(err, "mount the image");
    return 0;
}

/* As a partition, which needs no further driver. */
static int mount_layer(const char *disk, int disk_fd, int index, const char *target,
                       struct error *err)
{
    struct blkpg_partition partition = {
        .start = index * (long long)VM_LAYER_SPAN, .length = VM_LAYER_SPAN, .pno = index + 1};
    struct blkpg_ioctl_arg request = {
        .op = BLKPG_ADD_PARTITION, .datalen = sizeof(partition), .data = &partition};
    char device[32];

    if (ioctl(disk_fd, BLKPG, &request) < 0)
        return err_sys(err, "find the image's layer %d", partition.pno);
    snprintf(device, sizeof(device), "%s%d", disk, partition.pno);
    return mount_read_only(device, target, "erofs", NULL, err);
}

static int mount_image(const char *disk, struct error *err)
{
    char options[64 + VM_LAYERS_MAX * sizeof(":/layer-00")] = "xino=on,lowerdir=", target[32];
    uint64_t bytes = 0;

    AUTO_CLOSE int fd = open(disk, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || ioctl(fd, BLKGETSIZE64, &bytes) < 0)
        return err_sys(err, "measure the image");
    if (bytes <= VM_LAYER_SPAN)
        return mount_read_only(disk, ROOT, "erofs", NULL, err);

    for (int i = (int)MIN(bytes / VM_LAYER_SPAN, VM_LAYERS_MAX) - 1; i >= 0; i--) {
        snprintf(target, sizeof(target), "/layer-%d", i);
        int r = mount_layer(disk, fd, i, target, err);
        if (r < 0)
            return r;
        size_t len = strlen(options);
        snprintf(options + len, sizeof(options) - len, "%s%s", target, i > 0 ? ":" : "");
    }
    return mount_read_only("overlay", ROOT, "overlay", options, err);
}

static int attach_devices(struct error *err)
{
    AUTO_CLOSE int modules = open_dir_at(AT_FDCWD, "/modules");
    const char *image = NULL, *own = NULL;

    int r = walk_dir(modules, load_module, NULL, err); /* their names put them in order */
    if (r < 0)
        return r;
    r = find_disks(&image, &own, err);
    if (r < 0)
        return r;
    r = mount_image(image, err);
    if (r < 0)
        return r;
    /* It must take the host's space only as it is used. */
    if (mkdir(GUEST_DISK, 0755) < 0 ||
        mount(own, GUEST_DISK, "ext4", MS_NOSUID | MS_NODEV,
              "discard,noauto_da_alloc,noinit_itable,no_prefetch_block_bitmaps") < 0)
        return err_sys(err, "mount the disk (the guest's kernel needs ext4)");

    AUTO_CLOSE int channel = open_device("/dev/vport*", O_RDWR, err);
    if (channel < 0)
        return channel;
    /* Until the monitor says that its end is open, a read finds the end of the channel. */
    for (int waited_ms = 0; waited_ms < DEVICE_WAIT_MS; waited_ms++) {
        struct pollfd state = {.fd = channel};
        if (poll(&state, 1, 0) == 0)
            break;
        usleep(1000);
    }
    return dup2(channel, STDIN_FILENO) < 0 ? err_sys(err, "open the channel") : 0;
}

static int make_read_only(const char *path, unsigned long flags)
{
    return mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | flags, NULL);
}

/* The same few devices as on the other tiers: not the disk, the channel or the console. */
static int fill_dev(void)
{
    static const struct {
        const char *path;
        unsigned major, minor;
    } nodes[] = {
        {"dev/null", 1, 3},   {"dev/zero", 1, 5},    {"dev/full", 1, 7},
        {"dev/random", 1, 8}, {"dev/urandom", 1, 9}, {"dev/tty", 5, 0},
    };
    static const char *const links[][2] = {
        {"/proc/self/fd", "dev/fd"},       {"/proc/self/fd/0", "dev/stdin"},
        {"/proc/self/fd/1", "dev/stdout"}, {"/proc/self/fd/2", "dev/stderr"},
        {"pts/ptmx", "dev/ptmx"},
    };

    if (mount("tmpfs", "dev", "tmpfs", MS_NOSUID, "mode=755") < 0)
        return -1;
    for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
        if (mknod(nodes[i].path, S_IFCHR | 0666, makedev(nodes[i].major, nodes[i].minor)) < 0)
            return -1;
    }
    for (size_t i = 0; i < ARRAY_LEN(links); i++) {
        if (symlink(links[i][0], links[i][1]) < 0)
            return -1;
    }
    if (mkdir("dev/shm", 0755) < 0 || mkdir("dev/pts", 0755) < 0 ||
        mount("devpts", "dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "ptmxmode=666,mode=620") < 0)
        return -1;
    return make_read_only("dev", MS_NOSUID);
}

static int enter_image(struct error *err)
{
    /* Root in the guest must not change the kernel's settings: several name programs to run. */
    if (chdir(ROOT) < 0 || fill_dev() < 0 ||
        mount(GUEST_TOOLS, "." GUEST_TOOLS, NULL, MS_BIND | MS_REC, NULL) < 0 ||
        make_read_only("." GUEST_TOOLS, MS_NOSUID | MS_NODEV) < 0 ||
        mount("sysfs", "sys", "sysfs", INERT | MS_RDONLY, NULL) < 0 ||
        mount("proc", "proc", "proc", INERT, NULL) < 0 ||
        mount("proc/sys", "proc/sys", NULL, MS_BIND, NULL) < 0 ||
        make_read_only("proc/sys", INERT) < 0)
        return err_sys(err, "mount the image's /dev, /proc, /sys and " GUEST_TOOLS);
    /* Moved over the initramfs, so that leaving a chroot does not lead there. */
    if (mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return err_sys(err, "enter the image");
    return 0;
}

/* Returns only on failure. */
static int become_agent(int log_fd, struct error *err)
{
    if (dup2(log_fd, STDERR_FILENO) < 0)
        return err_sys(err, "open the log");
    AUTO_CLOSE int tun = open("/dev/net/tun", O_RDWR | O_CLOEXEC);
    if (tun < 0 || dup2(tun, GUEST_TUN_FD) < 0)
        return err_sys(err, "open /dev/net/tun (scripts/install-kernel brings its driver)");
    int r = enter_image(err);
    if (r < 0)
        return r;
    if (raise_loopback() < 0 || setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 65536}) < 0 ||
        /* The kernel derives this one from the RAM. --pids is the limit here. */
        setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}) < 0 ||
        process_bound_privileges(AGENT_CAPABILITY_MASK OR_CAPABILITY(CAP_SYS_TIME)) < 0)
        return err_sys(err, "prepare the agent's process");
    execve(GUEST_AGENT, (char *[]){GUEST_AGENT, AGENT_IN_VM, NULL}, (char *[]){NULL});
    return err_sys(err, "run the agent");
}

/* Urgent enough to reach the console. */
static void log_line(int kernel_log, const char *text)
{
    char record[LINE_BYTES + sizeof("<2>\n")];

    int len = snprintf(record, sizeof(record), "<2>%.*s\n",
                       (int)MIN(strcspn(text, "\n"), LINE_BYTES), text);
    write_all(kernel_log, record, (size_t)len);
}

static int run_agent(int kernel_log, struct error *err)
{
    char line[LINE_BYTES];
    int log[2];

    if (pipe2(log, O_CLOEXEC) < 0 || unshare(CLONE_NEWPID) < 0)
        return err_sys(err, "prepare for the agent");
    pid_t pid = fork();
    if (pid == 0) {
        become_agent(log[1], err);
        dprintf(log[1], "%s\n", err->text);
        _exit(EXIT_FAILURE);
    }
    close(log[1]);
    AUTO_FCLOSE FILE *words = fdopen(log[0], "r");
    if (pid < 0 || !words)
        return err_sys(err, "start the agent");
    while (fgets(line, sizeof(line), words))
        log_line(kernel_log, line);
    return 0;
}

int main(void)
{
    struct error err;

    /* Anywhere else, this would restart a real machine. */
    if (getpid() != 1 || access("/modules", F_OK) < 0 || access(GUEST_AGENT, F_OK) < 0) {
        fprintf(stderr, "This program is started by the kernel of a sandbox.\n");
        return EXIT_FAILURE;
    }

    umask(0);
    mkdir("/dev", 0755);
    mkdir("/proc", 0755);
    if (mount("devtmpfs", "/dev", "devtmpfs", 0, NULL) < 0 ||
        mount("proc", "/proc", "proc", 0, NULL) < 0)
        return EXIT_FAILURE;
    /* With no console device, the kernel has given us no standard descriptors. */
    closefrom(0);
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (open("/dev/null", O_RDWR) != fd)
            return EXIT_FAILURE;
    }
    int kernel_log = open("/dev/kmsg", O_WRONLY | O_CLOEXEC);

    if (attach_devices(&err) < 0 || run_agent(kernel_log, &err) < 0)
        log_line(kernel_log, err.text);
    /* Silently, so that the last words on the console are the reason. */
    write_text_at(AT_FDCWD, "/proc/sys/kernel/printk", "0");
    return reboot(RB_AUTOBOOT);
}
