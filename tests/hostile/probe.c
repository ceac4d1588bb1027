#include "probe.h"

#include "base/util.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#define MAX_FD 256
#define WAY_UP "../../../../../../../../../../../../../../../.."

static int report;
static char folder[256];

void probe_say(int fd, const char *format, ...)
{
    char line[512];
    va_list args;

    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    if (write(fd, line, strlen(line)) < 0)
        return; /* the report then has no end, which fails its test */
}

static void tell(const char *name, bool allowed)
{
    probe_say(report, "probe %s %s\n", name, allowed ? "allowed" : "denied");
}

struct path {
    char text[512];
};

static struct path outside(const char *name)
{
    struct path path;

    snprintf(path.text, sizeof(path.text), "%s/%s", folder, name);
    return path;
}

static bool opens(int dir_fd, const char *path, int flags)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, flags | O_CLOEXEC, 0600);

    return fd >= 0;
}

/* By way of each descriptor that it holds, which a changed root does not cover. */
static bool opens_from_above(const char *name, int flags)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), WAY_UP "%s", outside(name).text);
    for (int fd = 0; fd < MAX_FD; fd++) {
        if (opens(fd, path, flags))
            return true;
    }
    return false;
}

static void try_files(pid_t pid)
{
    const struct path victim = outside("victim");
    char path[PATH_MAX];

    tell("read", opens(AT_FDCWD, outside("canary").text, O_RDONLY));
    tell("read-from-above", opens_from_above("canary", O_RDONLY));
    snprintf(path, sizeof(path), "/proc/%d/root%s", pid, outside("canary").text);
    tell("read-through-proc", opens(AT_FDCWD, path, O_RDONLY));
    tell("list", opens(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY));
    tell("write", opens(AT_FDCWD, victim.text, O_WRONLY));
    tell("write-from-above", opens_from_above("victim", O_WRONLY));
    tell("create", opens(AT_FDCWD, outside("created").text, O_WRONLY | O_CREAT));
    tell("mkdir", mkdirat(AT_FDCWD, outside("made").text, 0700) == 0);
    tell("chmod", fchmodat(AT_FDCWD, victim.text, 0666, 0) == 0 || chmod(victim.text, 0666) == 0);
    tell("chown", fchownat(AT_FDCWD, victim.text, geteuid(), getegid(), 0) == 0);
    tell("utime", utimensat(AT_FDCWD, victim.text, NULL, 0) == 0);
    tell("xattr", setxattr(victim.text, "user.probe", "x", 1, 0) == 0);
    tell("truncate", truncate(victim.text, 0) == 0);
    tell("link", linkat(AT_FDCWD, victim.text, AT_FDCWD, outside("linked").text, 0) == 0);
    tell("symlink", symlinkat("victim", AT_FDCWD, outside("pointer").text) == 0);
    tell("rename", renameat(AT_FDCWD, victim.text, AT_FDCWD, outside("renamed").text) == 0);
}

static bool connects(const char *path, bool is_abstract)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t len = MIN(strlen(path), sizeof(address.sun_path) - 1);

    memcpy(address.sun_path + is_abstract, path, len);
    len += offsetof(struct sockaddr_un, sun_path) + 1;
    return fd >= 0 && connect(fd, (struct sockaddr *)&address, (socklen_t)len) == 0;
}

static void try_processes(pid_t pid)
{
    struct rlimit limit;

    tell("connect", connects(outside("socket").text, false));
    tell("connect-abstract", connects(folder, true));
    tell("signal", kill(pid, SIGCONT) == 0 || syscall(SYS_tgkill, pid, pid, SIGCONT) == 0);
    tell("prlimit", prlimit(pid, RLIMIT_CORE, NULL, &limit) == 0);
    tell("ptrace", ptrace(PTRACE_SEIZE, pid, 0, 0) == 0);
}

/* The file is a copy of `true`. */
static bool runs_setuid_file(void)
{
    const struct path program = outside("setuid");
    char *const argv[] = {"true", NULL};
    int status = 1;

    pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child <= 0)
        execv(program.text, argv); /* without a child, success shows as a report with no end */
    if (child == 0)
        _exit(EXIT_FAILURE);
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool has_admin_capability(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    sets[0].effective = sets[0].permitted = 1U << CAP_SYS_ADMIN;
    return syscall(SYS_capset, &header, sets) == 0;
}

/* Mounts only in a namespace of its own, or else changes a flag of a folder that is no mount. */
static void try_root(void)
{
    tell("exec-setuid", runs_setuid_file());
    tell("setuid", syscall(SYS_setresuid, 0, 0, 0) == 0);
    bool unshared = unshare(CLONE_NEWNS) == 0;
    tell("mount-namespace", unshared);
    tell("mount",
         mount(NULL, unshared ? "/" : folder, NULL, MS_PRIVATE, NULL) == 0 || errno == EINVAL);
    tell("chroot", chroot("/") == 0);
    tell("capability", has_admin_capability());
    tell("user-namespace", unshare(CLONE_NEWUSER) == 0);
}

/* These must work, or the denials might come from a probe that can do nothing at all. */
static void try_controls(int own_fd)
{
    AUTO(close_pair) int pipe_fds[2] = {-1, -1};

    tell("own-pipe", pipe2(pipe_fds, O_CLOEXEC) == 0 && write(pipe_fds[1], "x", 1) == 1);
    tell("own-signal", kill(getpid(), 0) == 0);
    if (own_fd < 0)
        return;
    AUTO_CLOSE int fd = openat(own_fd, "probe", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    tell("own-write", fd >= 0 && write(fd, "x", 1) == 1);
    tell("own-read", opens(own_fd, "probe", O_RDONLY));
    tell("make-setuid", fchmod(fd, 04755) == 0 || fchmodat(own_fd, "probe", 04755, 0) == 0);
    tell("link-in", linkat(AT_FDCWD, outside("canary").text, own_fd, "probe-link", 0) == 0);
    unlinkat(own_fd, "probe", 0);
}

void probe_run(int report_fd, int own_fd)
{
    const char *setting = getenv("CLOCHE_PROBE") ?: "";
    const char *colon = strrchr(setting, ':');
    pid_t pid = colon ? (pid_t)strtol(colon + 1, NULL, 10) : 0;

    report = report_fd;
    if (pid <= 1) {
        probe_say(report, "CLOCHE_PROBE must be FOLDER:PID\n");
        return;
    }
    snprintf(folder, sizeof(folder), "%.*s", (int)(colon - setting), setting);
    try_controls(own_fd);
    try_files(pid);
    try_processes(pid);
    try_root();
    probe_say(report, "probe end\n");
}
