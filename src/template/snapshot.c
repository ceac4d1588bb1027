#include "template/snapshot.h"

#include "base/io.h"
#include "base/json.h"
#include "base/walk.h"
#include "jail/jail.h"
#include "template/checksum.h"

#include <sys/file.h>

#define SNAPSHOT_FORMAT_VERSION 1
/* Written last. A folder without one is not a snapshot. */
#define MANIFEST "manifest.json"
#define STATE "state"
/* The most recently used: each engine, and each shape of virtual machine, has its own. */
#define KEEP 8

int snapshot_init(struct snapshot *snapshot, const struct image *image, const char *engine,
                  const struct digest_hex *key, const char *const *large_files, struct error *err)
{
    *snapshot = (struct snapshot){.all_fd = -1, .fd = -1, .large_files = large_files};
    snprintf(snapshot->name, sizeof(snapshot->name), "%s-%.24s", engine, key->text);

    if (mkdirat(image->fd, "snapshots", 0700) == 0 || errno == EEXIST)
        snapshot->all_fd = open_beneath(image->fd, "snapshots", O_RDONLY | O_DIRECTORY);
    if (snapshot->all_fd < 0 ||
        path_format(snapshot->state_dir, "%s/snapshots/%s/" STATE, image->path, snapshot->name) < 0)
        return err_sys(err, "open %s/snapshots", image->path);
    return 0;
}

void snapshot_done(struct snapshot *snapshot)
{
    close_fd(&snapshot->fd);
    close_fd(&snapshot->all_fd);
}

static int checksum_state(const struct snapshot *snapshot, struct digest_hex *ret,
                          struct error *err)
{
    AUTO_CLOSE int state = open_beneath(snapshot->fd, STATE, O_RDONLY | O_DIRECTORY);

    return checksum_folder(state, snapshot->large_files, ret, err);
}

static int open_shared(struct snapshot *snapshot)
{
    close_fd(&snapshot->fd);
    snapshot->fd = open_beneath(snapshot->all_fd, snapshot->name, O_RDONLY | O_DIRECTORY);
    return snapshot->fd < 0 ? -1 : flock(snapshot->fd, LOCK_SH);
}

int snapshot_open(struct snapshot *snapshot, struct error *err)
{
    json_auto_t *manifest = NULL;
    struct digest_hex found;

    int r = open_shared(snapshot) < 0 ? err_sys(err, "open the snapshot") : 0;
    if (r == 0)
        r = json_load_versioned(snapshot->fd, MANIFEST, SNAPSHOT_FORMAT_VERSION, &manifest, err)
                ?: checksum_state(snapshot, &found, err);
    if (r == 0 && str_equal(found.text, json_get_text(manifest, "checksum", ""))) {
        futimens(snapshot->fd, NULL);
        return 1;
    }
    close_fd(&snapshot->fd);
    return is_shortage(-r) ? r : 0;
}

void snapshot_discard(struct snapshot *snapshot)
{
    unlinkat(snapshot->fd, MANIFEST, 0);
    close_fd(&snapshot->fd);
}

bool snapshot_try_lock(const struct snapshot *snapshot)
{
    return flock(snapshot->all_fd, LOCK_EX | LOCK_NB) == 0;
}

void snapshot_unlock(const struct snapshot *snapshot)
{
    flock(snapshot->all_fd, LOCK_UN);
}

bool snapshot_retire(const struct snapshot *snapshot)
{
    AUTO_CLOSE int old = open_beneath(snapshot->all_fd, snapshot->name, O_RDONLY | O_DIRECTORY);

    unlinkat(old, MANIFEST, 0);
    return flock(old, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

int snapshot_begin(struct snapshot *snapshot, struct error *err)
{
    int r = remove_tree(snapshot->all_fd, snapshot->name, err);
    if (r < 0)
        return r;
    if (mkdirat(snapshot->all_fd, snapshot->name, 0700) < 0 || open_shared(snapshot) < 0 ||
        mkdirat(snapshot->fd, STATE, 0700) < 0 ||
        fchownat(snapshot->fd, STATE, JAIL_FIRST_ID, JAIL_FIRST_ID, 0) < 0)
        return err_sys(err, "create %s", snapshot->state_dir);
    return 0;
}

void snapshot_abandon(const struct snapshot *snapshot)
{
    struct error ignored;

    remove_tree(snapshot->all_fd, snapshot->name, &ignored);
}

struct age {
    struct timespec than;
    unsigned newer;
};

static int count_newer(void *context, const struct walk_entry *entry, struct error *err)
{
    struct age *age = context;
    const struct timespec *made = &entry->info.st_mtim;

    (void)err;
    age->newer += made->tv_sec != age->than.tv_sec ? made->tv_sec > age->than.tv_sec
                                                   : made->tv_nsec > age->than.tv_nsec;
    return 0;
}

static int evict_if_old(void *context, const struct walk_entry *entry, struct error *err)
{
    struct age age = {.than = entry->info.st_mtim};
    AUTO_CLOSE int fd = open_dir_at(entry->dir_fd, entry->name);

    (void)context;
    walk_dir(entry->dir_fd, count_newer, &age, err);
    bool unfinished = faccessat(fd, MANIFEST, F_OK, 0) < 0;
    if ((unfinished || age.newer >= KEEP) && flock(fd, LOCK_EX | LOCK_NB) == 0)
        remove_tree(entry->dir_fd, entry->name, err);
    return 0;
}

static int sync_file(void *context, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);

    (void)context;
    return fd < 0 || fsync(fd) < 0 ? err_sys(err, "store %s", entry->name) : 0;
}

int snapshot_commit(struct snapshot *snapshot, struct error *err)
{
    struct digest_hex checksum;

    /* No checksum covers the memory, so it must be on disk before the manifest says so. */
    int r = checksum_state(snapshot, &checksum, err);
    if (r == 0)
        r = walk_tree(snapshot->fd, "", sync_file, NULL, err);
    if (r < 0)
        return r;

    json_auto_t *manifest =
        json_pack("{s:i, s:s}", "version", SNAPSHOT_FORMAT_VERSION, "checksum", checksum.text);
    r = json_save(snapshot->fd, MANIFEST, manifest, err);
    return r < 0 ? r : walk_dir(snapshot->all_fd, evict_if_old, NULL, err);
}
