#include "template/snapshot_budget.h"

#include "base/io.h"
#include "base/units.h"
#include "base/walk.h"

#include <sys/file.h>
#include <sys/statvfs.h>

#define SNAPSHOT_BUDGET_VARIABLE "CLOCHE_SNAPSHOT_BUDGET"
#define LIST "snapshots-v1" /* in the state folder */
#define BYTES_FILE "bytes"  /* in a listed snapshot */
#define DEMOTED_FILE "demoted"
#define SMALL_BYTES (4 * MIB)
#define KEEP_DEMOTED 2
/* The budget is this share of the file system, within these bounds. */
#define SHARE 20
#define LEAST_BYTES GIB
#define MOST_BYTES (32 * GIB)

struct listed {
    char name[NAME_MAX + 1];
    struct timespec used;
    uint64_t bytes;
    bool is_demoted;
};

/* Returns 1 if the operator has chosen a budget. */
static int read_choice(uint64_t *ret_bytes, struct error *err)
{
    const char *chosen = getenv(SNAPSHOT_BUDGET_VARIABLE);

    if (!chosen || !*chosen)
        return 0;
    int r = parse_size(chosen, ret_bytes, err);
    return r < 0 ? err_wrap(err, r, SNAPSHOT_BUDGET_VARIABLE) : 1;
}

int snapshot_budget_check(struct error *err)
{
    int r = read_choice(&(uint64_t){0}, err);

    return MIN(r, 0);
}

static uint64_t budget_bytes(const struct home *home)
{
    struct statvfs disk = {0};
    struct error ignored;
    uint64_t bytes = 0;

    if (read_choice(&bytes, &ignored) > 0)
        return bytes;
    fstatvfs(home->fd, &disk);
    return MIN(MAX(disk.f_blocks * disk.f_frsize / SHARE, LEAST_BYTES), MOST_BYTES);
}

static int read_listed(void *all, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd = open_dir_at(entry->dir_fd, entry->name);
    struct listed listed = {0};
    struct stat info;

    (void)err;
    if (fd < 0 && errno == ENOENT) /* it has gone with its image */
        unlinkat(entry->dir_fd, entry->name, 0);
    if (fd < 0 || fstat(fd, &info) < 0)
        return 0;
    snprintf(listed.name, sizeof(listed.name), "%s", entry->name);
    listed.used = info.st_mtim;
    listed.bytes = read_counter_at(fd, BYTES_FILE, "bytes");
    listed.is_demoted =
        faccessat(fd, DEMOTED_FILE, F_OK, 0) == 0 && faccessat(fd, SNAPSHOT_VERIFIED, F_OK, 0) < 0;
    buffer_put(all, &listed, sizeof(listed));
    return 0;
}

static int latest_first(const void *first, const void *second)
{
    const struct timespec *a = &((const struct listed *)first)->used;
    const struct timespec *b = &((const struct listed *)second)->used;

    if (a->tv_sec != b->tv_sec)
        return a->tv_sec < b->tv_sec ? 1 : -1;
    return (a->tv_nsec < b->tv_nsec) - (a->tv_nsec > b->tv_nsec);
}

/* Spares one that is being restored, or whose image is getting a new one. */
static bool evict(int list_fd, const char *link)
{
    AUTO_CLOSE int fd = open_dir_at(list_fd, link);
    AUTO_CLOSE int all_fd = open_dir_at(fd, "..");
    struct error ignored;

    if (flock(all_fd, LOCK_EX | LOCK_NB) < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return false;
    unlinkat(fd, SNAPSHOT_MANIFEST, 0);
    if (remove_tree(all_fd, link + strcspn(link, "-") + 1, &ignored) < 0)
        return false;
    unlinkat(list_fd, link, 0);
    return true;
}

static void trim(const struct home *home, int list_fd)
{
    const uint64_t budget = budget_bytes(home);
    AUTO_BUFFER struct buffer all = {0};
    uint64_t total = 0, demoted = 0;
    struct error ignored;

    if (walk_dir(list_fd, read_listed, &all, &ignored) < 0 || all.failed || all.len == 0)
        return;
    struct listed *listed = (struct listed *)all.data;
    size_t count = all.len / sizeof(*listed);
    qsort(listed, count, sizeof(*listed), latest_first);
    for (size_t i = 0; i < count; i++) {
        demoted += listed[i].is_demoted;
        bool is_spare = (listed[i].is_demoted && demoted > KEEP_DEMOTED) ||
                        (i > 0 && total + listed[i].bytes > budget);
        if (!is_spare || !evict(list_fd, listed[i].name))
            total += listed[i].bytes;
    }
}

/* A file with another name is a layer's disk, and would not be freed. */
static int add_bytes(void *total, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    if (S_ISREG(entry->info.st_mode) && entry->info.st_nlink == 1)
        *(uint64_t *)total += (uint64_t)entry->info.st_blocks * S_BLKSIZE;
    return 0;
}

void snapshot_budget_add(const struct home *home, const struct image *image,
                         const struct snapshot *snapshot)
{
    char link[PATH_MAX], target[PATH_MAX], text[32];
    struct error ignored;
    uint64_t bytes = 0;

    if (walk_tree(snapshot->fd, "", add_bytes, &bytes, &ignored) < 0 || bytes <= SMALL_BYTES)
        return;
    AUTO_CLOSE int list = home_open_dir(home, LIST, &ignored);
    if (list < 0 || flock(list, LOCK_EX) < 0)
        return;
    snprintf(text, sizeof(text), "bytes %llu\n", (unsigned long long)bytes);
    path_format(link, "%s-%s", image->id.text, snapshot->name);
    path_format(target, "../images/%s/" SNAPSHOT_FOLDER "/%s", image->id.text, snapshot->name);
    if (create_file_at(snapshot->fd, BYTES_FILE, 0600, text, strlen(text)) == 0 &&
        (symlinkat(target, list, link) == 0 || errno == EEXIST))
        trim(home, list);
}

static int demote_if_listed(void *count, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd = open_dir_at(entry->dir_fd, entry->name);

    (void)err;
    if (faccessat(fd, BYTES_FILE, F_OK, 0) == 0 &&
        create_file_at(fd, DEMOTED_FILE, 0600, "", 0) == 0)
        ++*(size_t *)count;
    return 0;
}

void snapshot_budget_demote(const struct home *home, const struct image *image)
{
    AUTO_CLOSE int all_fd = open_dir_at(image->fd, SNAPSHOT_FOLDER);
    struct error ignored;
    size_t count = 0;

    if (all_fd < 0 || walk_dir(all_fd, demote_if_listed, &count, &ignored) < 0 || count == 0)
        return;
    AUTO_CLOSE int list = open_dir_at(home->fd, LIST);
    if (list >= 0 && flock(list, LOCK_EX) == 0)
        trim(home, list);
}
