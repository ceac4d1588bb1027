#include "template/snapshot.h"

#include "base/io.h"
#include "base/json.h"
#include "base/walk.h"
#include "jail/jail.h"
#include "template/checksum.h"

#include <sys/file.h>

#define SNAPSHOT_FORMAT_VERSION 2
#define STATE "state"
/* The most recently used: each engine and each shape has its own. */
#define KEEP 12

int snapshot_init(struct snapshot *snapshot, const struct image *image, const char *engine,
                  const struct digest_hex *key, struct error *err)
{
    *snapshot = (struct snapshot){.all_fd = -1, .fd = -1};
    snprintf(snapshot->name, sizeof(snapshot->name), "%s-%.24s", engine, key->text);

    if (mkdirat(image->fd, SNAPSHOT_FOLDER, 0700) == 0 || errno == EEXIST)
        snapshot->all_fd = open_beneath(image->fd, SNAPSHOT_FOLDER, O_RDONLY | O_DIRECTORY);
    if (snapshot->all_fd < 0 || path_format(snapshot->state_dir, "%s/" SNAPSHOT_FOLDER "/%s/" STATE,
                                            image->path, snapshot->name) < 0)
        return err_sys(err, "open %s/snapshots", image->path);
    return 0;
}

void snapshot_done(struct snapshot *snapshot)
{
    close_fd(&snapshot->fd);
    close_fd(&snapshot->all_fd);
}

static int add_identity(void *digest, const struct walk_entry *entry, struct error *err)
{
    (void)err;
    digest_add_str(digest, entry->name);
    digest_add_u64(digest, entry->info.st_ino);
    digest_add_u64(digest, (uint64_t)entry->info.st_size);
    digest_add(digest, &entry->info.st_mtim, sizeof(entry->info.st_mtim));
    return 0;
}

/* Changes with each write to the files, and with each boot of the host. */
static int identify_state(int state_fd, struct digest_hex *ret, struct error *err)
{
    struct digest digest;
    char boot[64];

    if (state_fd < 0)
        return err_sys(err, "open the snapshot's state");
    if (read_text_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof(boot)) < 0)
        return err_sys(err, "identify this boot of the host");
    digest_init(&digest);
    digest_add_str(&digest, boot);
    int r = walk_dir(state_fd, add_identity, &digest, err);
    *ret = digest_finish(&digest);
    return r;
}

/* Reading every byte takes longer than a restore, so files that were found whole are not read again
 * until they change or the host reboots. */
static int verify(const struct snapshot *snapshot, const char *checksum, struct error *err)
{
    AUTO_CLOSE int state = open_beneath(snapshot->fd, STATE, O_RDONLY | O_DIRECTORY);
    struct digest_hex identity, verified, found;

    int r = identify_state(state, &identity, err);
    if (r < 0)
        return r;
    read_text_at(snapshot->fd, SNAPSHOT_VERIFIED, verified.text, sizeof(verified.text));
    if (str_equal(verified.text, identity.text))
        return 0;
    r = checksum_folder(state, &found, err);
    if (r < 0)
        return r;
    if (!str_equal(found.text, checksum))
        return err_set(err, -EBADMSG, "the snapshot is damaged");
    create_file_at(snapshot->fd, SNAPSHOT_VERIFIED, 0600, identity.text, strlen(identity.text));
    return 0;
}

static int open_shared(struct snapshot *snapshot)
{
    close_fd(&snapshot->fd);
    snapshot->fd = open_beneath(snapshot->all_fd, snapshot->name, O_RDONLY | O_DIRECTORY);
    return snapshot->fd < 0 ? -1 : flock(snapshot->fd, LOCK_SH);
}

static int open_verified(struct snapshot *snapshot, struct error *err)
{
    json_auto_t *manifest = NULL;

    if (open_shared(snapshot) < 0)
        return err_sys(err, "open the snapshot");
    int r = json_load_versioned(snapshot->fd, SNAPSHOT_MANIFEST, SNAPSHOT_FORMAT_VERSION, &manifest,
                                err);
    if (r < 0)
        return r;
    return verify(snapshot, json_get_text(manifest, "checksum", ""), err);
}

int snapshot_open(struct snapshot *snapshot, struct error *err)
{
    int r = open_verified(snapshot, err);
    if (r == 0) {
        futimens(snapshot->fd, NULL);
        return 1;
    }
    close_fd(&snapshot->fd);
    return is_shortage(-r) ? r : 0;
}

void snapshot_discard(struct snapshot *snapshot)
{
    unlinkat(snapshot->fd, SNAPSHOT_MANIFEST, 0);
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

    unlinkat(old, SNAPSHOT_MANIFEST, 0);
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
    bool unfinished = faccessat(fd, SNAPSHOT_MANIFEST, F_OK, 0) < 0;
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
    AUTO_CLOSE int state = open_beneath(snapshot->fd, STATE, O_RDONLY | O_DIRECTORY);
    struct digest_hex checksum;

    int r = checksum_folder(state, &checksum, err);
    if (r < 0)
        return r;
    r = walk_tree(snapshot->fd, "", sync_file, NULL, err);
    if (r < 0)
        return r;

    json_auto_t *manifest =
        json_pack("{s:i, s:s}", "version", SNAPSHOT_FORMAT_VERSION, "checksum", checksum.text);
    r = json_save(snapshot->fd, SNAPSHOT_MANIFEST, manifest, err);
    return r < 0 ? r : walk_dir(snapshot->all_fd, evict_if_old, NULL, err);
}
