#include "guest/memory.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory_use.h"
#include "base/units.h"
#include "guest/cgroups.h"
#include "guest/proc.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/shm.h>

#define WORKLOAD_SCORE 1000 /* the highest oom_score_adj */
#define KILLS ".kills"      /* among the agent's own files, on gVisor */
#define KILLS_KEY "oom_kill "
#define DEATH_MS 2000
#define MOST_SEGMENT_IDS 65536

int memory_boot(struct guest *guest, struct error *err)
{
    if (guest->kernel == KERNEL_GVISOR) {
        guest->kills_fd = openat(guest->own_files_fd, KILLS, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    } else {
        bool is_v2 = faccessat(guest->memory_fd, "memory.events", F_OK, 0) == 0;
        guest->kills_fd = openat(guest->memory_fd, is_v2 ? "memory.events" : "memory.oom_control",
                                 O_RDONLY | O_CLOEXEC);
    }
    return guest->kills_fd < 0 ? err_sys(err, "find the count of kills for memory") : 0;
}

uint64_t memory_kills(const struct guest *guest)
{
    char text[512] = {0};

    return pread(guest->kills_fd, text, sizeof(text) - 1, 0) < 0 ? 0
                                                                 : find_counter(text, KILLS_KEY);
}

int memory_check_room(const struct guest *guest, struct error *err)
{
    if (memory_kills(guest) > 0)
        return err_set(err, -ENOMEM,
                       "this template needs more memory before any command; raise --memory");
    return 0;
}

static int open_score(pid_t pid, int flags)
{
    char path[48];

    snprintf(path, sizeof(path), "/proc/%d/oom_score_adj", pid ? pid : getpid());
    return open(path, flags | O_CLOEXEC);
}

int memory_mark_as_workload(pid_t pid)
{
    AUTO_CLOSE int fd = open_score(pid, O_WRONLY);
    char score[8];

    int len = snprintf(score, sizeof(score), "%d", WORKLOAD_SCORE);
    return fd < 0 ? -1 : write_all(fd, score, (size_t)len);
}

static bool is_marked(pid_t pid)
{
    AUTO_CLOSE int fd = open_score(pid, O_RDONLY);
    char score[8] = {0};

    return read(fd, score, sizeof(score) - 1) > 0 && strtol(score, NULL, 10) == WORKLOAD_SCORE;
}

static int largest_first(const void *a, const void *b)
{
    uint64_t first = ((const struct proc *)a)->resident_bytes,
             second = ((const struct proc *)b)->resident_bytes;

    return (first < second) - (first > second);
}

/* Moves the victims to the front, and returns how many there are. */
static size_t choose(struct proc *all, size_t count, uint64_t excess_bytes, bool ours_too)
{
    uint64_t freed_bytes = 0;
    size_t chosen = 0;

    for (size_t i = 0; i < count && freed_bytes < excess_bytes; i++) {
        if (all[i].pid == 1 || all[i].resident_bytes == 0 || !(ours_too || is_marked(all[i].pid)))
            continue;
        freed_bytes += all[i].resident_bytes;
        all[chosen++] = all[i];
    }
    return chosen;
}

/* The count comes first, so that whoever sees a death can tell its cause. */
static void kill_and_await(const struct guest *guest, const struct proc *victims, size_t count)
{
    AUTO_CLOSE int fd = openat(guest->own_files_fd, KILLS, O_WRONLY | O_NOFOLLOW | O_CLOEXEC);
    uint64_t deadline = clock_ms() + DEATH_MS;
    struct proc now;

    dprintf(fd, KILLS_KEY "%" PRIu64 "\n", memory_kills(guest) + count);
    for (size_t i = 0; i < count; i++)
        kill(victims[i].pid, SIGKILL);
    for (size_t i = 0; i < count; i++) {
        while (proc_read(victims[i].pid, &now) && now.resident_bytes > 0 && clock_ms() < deadline)
            usleep(1000);
    }
}

static bool remove_if_orphaned(int id)
{
    struct shmid_ds segment;
    struct proc creator;

    if (shmctl(id, IPC_STAT, &segment) < 0)
        return false;
    bool has_creator = proc_read(segment.shm_cpid, &creator) && creator.resident_bytes > 0;
    return !has_creator && shmctl(id, IPC_RMID, NULL) == 0;
}

/* System V shared memory outlives its creator, unless it is marked to go with its last user.
 * Returns whether any has been marked. */
static bool free_segments(const struct guest *guest)
{
    const uid_t owners[] = {0, guest->user.uid}; /* only its owner may look at one */
    struct shm_info all = {0};
    int freed = 0;

    shmctl(0, SHM_INFO, (struct shmid_ds *)&all);
    for (size_t i = 0; i < ARRAY_LEN(owners) && seteuid(owners[i]) == 0; i++) {
        for (int id = 0; id < MOST_SEGMENT_IDS && freed < all.used_ids; id++)
            freed += remove_if_orphaned(id);
    }
    return seteuid(0) == 0 && freed > 0;
}

static size_t shed_frozen(const struct guest *guest, uint64_t excess_bytes, bool insists)
{
    AUTO_BUFFER struct buffer list = {0};
    size_t count = proc_list(&list);
    struct proc *all = (struct proc *)list.data;
    uint64_t resident_bytes = 0;

    for (size_t i = 0; i < count; i++)
        resident_bytes += all[i].resident_bytes;
    /* The process that had the memory may just have ended, and it takes a moment to come back. Or
     * the memory is mapped by none, and their sizes do not say how many must go. */
    bool is_unexplained = resident_bytes < guest->limits.memory_bytes / 2;
    if (count == 0 || (is_unexplained && !insists))
        return 0;

    qsort(all, count, sizeof(*all), largest_first);
    size_t chosen = choose(all, count, is_unexplained ? 1 : excess_bytes, false);
    if (chosen == 0 && insists && !free_segments(guest))
        chosen = choose(all, count, 1, true);
    kill_and_await(guest, all, chosen);
    if (chosen > 0)
        free_segments(guest);
    return chosen;
}

uint32_t memory_shed(const struct guest *guest, uint64_t excess_bytes, bool insists)
{
    /* Or the workload would go on growing, and would have most of the CPU, while we look. */
    cgroups_freeze(guest, true);
    size_t killed = shed_frozen(guest, excess_bytes, insists);
    cgroups_freeze(guest, false);
    return (uint32_t)killed;
}

void memory_show(const struct guest *guest)
{
    if (guest->kernel == KERNEL_GVISOR)
        return;
    struct memory_use use = memory_use_read(guest->memory_fd);
    uint64_t total = guest->limits.memory_bytes, available = total - MIN(total, use.held_bytes);
    uint64_t cache = MIN(use.cache_bytes, available);
    const struct {
        const char *name;
        uint64_t bytes;
    } lines[] = {
        {"MemTotal:", total},
        {"MemFree:", available - cache},
        {"MemAvailable:", available},
        {"Buffers:", 0},
        {"Cached:", cache + use.shared_bytes},
        {"SwapCached:", 0},
        {"Active:", total - available},
        {"Inactive:", cache},
        {"SwapTotal:", 0},
        {"SwapFree:", 0},
        {"Shmem:", use.shared_bytes},
        {"SReclaimable:", 0},
    };
    AUTO_BUFFER struct buffer text = {0};

    /* Always of one length, so that it is replaced in one write. */
    for (size_t i = 0; i < ARRAY_LEN(lines); i++)
        buffer_printf(&text, "%-14s%14" PRIu64 " kB\n", lines[i].name, lines[i].bytes / KIB);
    AUTO_CLOSE int fd = open(MEMINFO, O_WRONLY | O_CLOEXEC);
    write_all(fd, text.data, text.len);
}

struct memory_notice memory_notice(const struct guest *guest)
{
    struct memory_notice notice;

    snprintf(
        notice.text, sizeof(notice.text),
        "out of memory: the sandbox reached its limit of %s, and its largest process was killed",
        format_size(guest->limits.memory_bytes).text);
    return notice;
}
