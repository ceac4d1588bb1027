#include "jail/cgroup.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/walk.h"

#include <inttypes.h>
#include <sys/file.h>

#define NAME_PREFIX "cloche-"
#define CGROUP_ID_DIGITS 16 /* hexadecimal */
#define EMPTYING_MS 3000
#define CPU_PERIOD_US 100000
#define STAT_FIRST_TIME 14 /* the fields of /proc/PID/stat from utime to cstime */
#define STAT_LAST_TIME 17

static bool same_folder(int a, int b)
{
    struct stat first, second;

    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* Controllers share a folder on version 2, and on version 1 where they are mounted together. */
static size_t first_sharing(const struct cgroup_host *host, size_t controller)
{
    size_t first = 0;

    while (first < controller && !same_folder(host->fds[first], host->fds[controller]))
        first++;
    return first;
}

static int create_locked(int parent_fd, const char *name, struct error *err)
{
    /* A sweep may take the new folder for an abandoned one before we have locked it. */
    for (int attempt = 0; attempt < 8; attempt++) {
        if (mkdirat(parent_fd, name, 0755) < 0)
            return err_sys(
                err,
                "create a cgroup (this needs root, or cgroup v2 and a login session of systemd's)");
        AUTO_CLOSE int fd = open_dir_at(parent_fd, name);
        if (fd >= 0 && flock(fd, LOCK_EX) == 0 && faccessat(parent_fd, name, F_OK, 0) == 0)
            return take_fd(&fd);
        if (errno != ENOENT)
            break;
    }
    return err_sys(err, "open the new cgroup");
}

static const char *folder_name(const struct cgroup *cgroup)
{
    return cgroup->leaf ?: cgroup->name;
}

static int create_folders(struct cgroup *cgroup, struct error *err)
{
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        size_t first = first_sharing(&cgroup->host, i);
        if (first == i) {
            int fd = create_locked(cgroup->host.fds[i], folder_name(cgroup), err);
            if (fd < 0)
                return fd;
            cgroup->fds[i] = fd;
        } else {
            cgroup->fds[i] = fcntl(cgroup->fds[first], F_DUPFD_CLOEXEC, 0);
            if (cgroup->fds[i] < 0)
                return err_sys(err, "open the new cgroup");
        }
    }
    return 0;
}

int cgroup_create(struct cgroup *cgroup, struct error *err)
{
    *cgroup = (struct cgroup){.name = NAME_PREFIX, .fds = {-1, -1, -1}};

    int r = cgroup_host_open(&cgroup->host, err);
    if (r < 0)
        return r;
    if (random_hex(cgroup->name + strlen(NAME_PREFIX), CGROUP_ID_DIGITS + 1) < 0)
        return err_sys(err, "draw an id");
    return create_folders(cgroup, err);
}

int cgroup_create_leaf(struct cgroup *cgroup, const struct cgroup *parent, const char *leaf,
                       struct error *err)
{
    *cgroup = (struct cgroup)CGROUP_NONE;
    cgroup->host.v2 = parent->host.v2;
    cgroup->leaf = leaf;
    memcpy(cgroup->name, parent->name, sizeof(cgroup->name));

    if (parent->host.v2 &&
        write_text_at(parent->fds[0], "cgroup.subtree_control", "+memory +cpu +pids") < 0)
        return err_sys(err, "enable the cgroup controllers");
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        cgroup->host.fds[i] = fcntl(parent->fds[i], F_DUPFD_CLOEXEC, 0);
        if (cgroup->host.fds[i] < 0)
            return err_sys(err, "open the new cgroup");
    }
    return create_folders(cgroup, err);
}

/* Killed processes take a moment to leave their cgroup, and its last threads a moment more. */
static void remove_when_empty(int parent_fd, const char *name)
{
    uint64_t deadline = clock_ms() + EMPTYING_MS;

    while (unlinkat(parent_fd, name, AT_REMOVEDIR) < 0 && errno == EBUSY && clock_ms() < deadline)
        usleep(500);
}

void cgroup_destroy(struct cgroup *cgroup)
{
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        if (cgroup->fds[i] >= 0)
            remove_when_empty(cgroup->host.fds[i], folder_name(cgroup));
    }
    close_fds(cgroup->fds, CGROUP_CONTROLLERS);
    cgroup_host_close(&cgroup->host);
}

static int sweep_leaf(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context, (void)err;

    remove_when_empty(entry->dir_fd, entry->name); /* which leaves a file alone */
    return 0;
}

static int sweep_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;

    /* Only names that cgroup_create() could have made: a systemd unit may begin the same way. */
    if (!str_starts(entry->name, NAME_PREFIX))
        return 0;
    const char *id = entry->name + strlen(NAME_PREFIX);
    if (strlen(id) != CGROUP_ID_DIGITS || strspn(id, "0123456789abcdef") != CGROUP_ID_DIGITS)
        return 0;

    AUTO_CLOSE int fd = open_dir_at(entry->dir_fd, entry->name);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return 0;
    walk_dir(fd, sweep_leaf, NULL, err);
    remove_when_empty(entry->dir_fd, entry->name);
    return 0;
}

void cgroup_sweep(void)
{
    AUTO(cgroup_host_close) struct cgroup_host host;
    struct error ignored;

    if (cgroup_host_open(&host, &ignored) < 0)
        return;
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        if (first_sharing(&host, i) == i)
            walk_dir(host.fds[i], sweep_entry, NULL, &ignored);
    }
}

/* Swap would stretch the limit. Its files exist only where the kernel accounts for swap. */
int cgroup_limit_memory(const struct cgroup *cgroup, uint64_t bytes)
{
    int fd = cgroup->fds[CGROUP_MEMORY];

    if (cgroup->host.v2) {
        if (write_text_at(fd, "memory.swap.max", "0") < 0 && errno != ENOENT)
            return -1;
        return write_text_at(fd, "memory.max", "%" PRIu64, bytes);
    }
    /* An earlier limit on memory and swap together would stand in the way of a higher one. */
    if (write_text_at(fd, "memory.limit_in_bytes", "%" PRIu64, bytes) < 0 &&
        (errno != EINVAL || write_text_at(fd, "memory.memsw.limit_in_bytes", "-1") < 0 ||
         write_text_at(fd, "memory.limit_in_bytes", "%" PRIu64, bytes) < 0))
        return -1;
    if (write_text_at(fd, "memory.memsw.limit_in_bytes", "%" PRIu64, bytes) == 0)
        return 0;
    return errno == ENOENT ? write_text_at(fd, "memory.swappiness", "0") : -1;
}

static void lift_quota(int fd, bool v2)
{
    if (v2)
        write_text_at(fd, "cpu.max", "max");
    else
        write_text_at(fd, "cpu.cfs_quota_us", "-1");
}

static int set_quota(int fd, bool v2, uint64_t cpu_milli)
{
    /* A new cgroup's period is CPU_PERIOD_US on both versions. */
    return write_text_at(fd, v2 ? "cpu.max" : "cpu.cfs_quota_us", "%" PRIu64,
                         cpu_milli * CPU_PERIOD_US / 1000);
}

int cgroup_limit_cpu(const struct cgroup *cgroup, uint64_t cpu_milli)
{
    int own_fd = cgroup->fds[CGROUP_CPU], parent_fd = cgroup->host.fds[CGROUP_CPU];
    bool v2 = cgroup->host.v2;

    if (!cgroup->leaf)
        return set_quota(own_fd, v2, cpu_milli);
    /* A leaf repeats its parent's quota, since programs in it size themselves by that. Version 1
     * never lets it exceed its parent's, hence this order. */
    lift_quota(parent_fd, v2);
    if (set_quota(own_fd, v2, cpu_milli) < 0)
        return -1;
    return set_quota(parent_fd, v2, cpu_milli);
}

int cgroup_limit(const struct cgroup *cgroup, const struct cgroup_limits *limits, struct error *err)
{
    if (cgroup_limit_memory(cgroup, limits->memory_bytes) < 0)
        return err_sys(err, "set the memory limit");
    /* Where version 1 refuses a limit below the usage, version 2 kills to meet it. */
    if (cgroup->host.v2 && cgroup_oom_kills(cgroup) > 0)
        return err_set(err, -EBUSY, "set the memory limit: more is in use");
    if (cgroup_limit_cpu(cgroup, limits->cpu_milli) < 0)
        return err_sys(err, "set the CPU limit (is it above that of the enclosing cgroup?)");
    if (write_text_at(cgroup->fds[CGROUP_PIDS], "pids.max", "%" PRIu64, limits->pids) < 0)
        return err_sys(err, "set the process limit");
    return 0;
}

void cgroup_forbid_kills(const struct cgroup *cgroup)
{
    if (!cgroup->host.v2)
        write_text_at(cgroup->fds[CGROUP_MEMORY], "memory.oom_control", "1");
}

void cgroup_unthrottle(const struct cgroup *cgroup)
{
    if (cgroup->leaf)
        lift_quota(cgroup->host.fds[CGROUP_CPU], cgroup->host.v2);
    lift_quota(cgroup->fds[CGROUP_CPU], cgroup->host.v2);
}

void cgroup_set_background(const struct cgroup *cgroup, bool background)
{
    const int *fds = cgroup->leaf ? cgroup->host.fds : cgroup->fds;

    write_text_at(fds[CGROUP_CPU], "cpu.idle", "%d", background);
}

int cgroup_join(const struct cgroup *cgroup)
{
    /* Moving oneself through "tasks" avoids the system-wide lock that "cgroup.procs" takes, and
     * with it an RCU grace period: 10 ms or more on every start. */
    for (size_t i = 0; i < CGROUP_CONTROLLERS; i++) {
        if (write_text_at(cgroup->fds[i], "tasks", "0") < 0)
            return -1;
    }
    return 0;
}

uint64_t cgroup_oom_kills(const struct cgroup *cgroup)
{
    return read_counter_at(cgroup->fds[CGROUP_MEMORY],
                           cgroup->host.v2 ? "memory.events" : "memory.oom_control", "oom_kill ");
}

uint64_t cgroup_process_count(const struct cgroup *cgroup)
{
    return read_counter_at(cgroup->fds[CGROUP_PIDS], "pids.current", "");
}

uint64_t cgroup_refused_forks(const struct cgroup *cgroup)
{
    return read_counter_at(cgroup->fds[CGROUP_PIDS], "pids.events", "max ");
}

size_t cgroup_list(const struct cgroup *cgroup, enum cgroup_members members, struct buffer *list)
{
    const char *threads = cgroup->host.v2 ? "cgroup.threads" : "tasks";
    const char *name = members == CGROUP_THREADS ? threads : "cgroup.procs";
    AUTO_CLOSE int fd = openat(cgroup->fds[CGROUP_CPU], name, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};

    if (fd < 0 || read_all(fd, &text, MIB) < 0 || !buffer_text(&text))
        return 0;
    for (char *rest = (char *)text.data, *line; (line = strsep(&rest, "\n")) && *line;) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 0) /* 0 stands for one outside our PID namespace */
            buffer_put(list, &pid, sizeof(pid));
    }
    return list->failed ? 0 : list->len / sizeof(pid_t);
}

/* Its own, and that of the children that it has waited for. */
static uint64_t process_ticks(long pid)
{
    char path[PATH_MAX], stat[1024];
    uint64_t ticks = 0;

    path_format(path, "/proc/%ld/stat", pid);
    if (read_text_at(AT_FDCWD, path, stat, sizeof(stat)) < 0)
        return 0;
    const char *field =
        strrchr(stat, ')'); /* which ends the second, a name that may hold any text */
    for (int number = 3; field && number <= STAT_LAST_TIME; number++) {
        field = strchr(field + 1, ' ');
        if (field && number >= STAT_FIRST_TIME)
            ticks += strtoull(field, NULL, 10);
    }
    return ticks;
}

uint64_t cgroup_cpu_us(const struct cgroup *cgroup)
{
    AUTO_BUFFER struct buffer pids = {0};
    int folder = cgroup->fds[CGROUP_CPU];
    uint64_t ticks = 0;

    if (cgroup->host.v2)
        return read_counter_at(folder, "cpu.stat", "usage_usec ");
    uint64_t spent_ns = read_counter_at(folder, "cpuacct.usage", "");
    if (spent_ns > 0)
        return spent_ns / 1000;
    /* On version 1 the counter belongs to another controller, which this host mounts apart. */
    for (size_t i = 0, count = cgroup_list(cgroup, CGROUP_PROCESSES, &pids); i < count; i++)
        ticks += process_ticks(((pid_t *)pids.data)[i]);
    return ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
}
