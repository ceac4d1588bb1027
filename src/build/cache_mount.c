#include "build/cache_mount.h"

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"

#include <sys/file.h>

/* What an entry counts for, so that their number is bounded. */
#define LEAST_ENTRY_BYTES (8 * KIB)

int cache_mount_init(struct cache_mount *cache, const struct stage *stage, const char *id,
                     struct digest key, const char *above, struct error *err)
{
    *cache = (struct cache_mount){stage, id, .turn_fd = -1};
    digest_add_str(&key, json_get_text(stage->plan, "owner", ""));
    int r = stage_cache_path(stage, "mount", key, cache->kept, err);
    if (r < 0)
        return r;
    if (path_format(cache->lent, "%s/%s", above, basename(cache->kept)) < 0)
        return err_sys(err, "name the cache %s", id);
    return 0;
}

void cache_mount_done(struct cache_mount *cache)
{
    close_fd(&cache->turn_fd);
}

int cache_mount_lock(struct cache_mount *cache, struct error *err)
{
    char path[PATH_MAX];

    if (path_format(path, "%s.lock", cache->kept) < 0 ||
        (cache->turn_fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600)) < 0)
        return err_sys(err, "lock the cache %s", cache->id);
    if (flock(cache->turn_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    say("waiting for the cache %s, which another build has locked", cache->id);
    if (flock(cache->turn_fd, LOCK_EX) < 0)
        return err_sys(err, "lock the cache %s", cache->id);
    return 0;
}

/* It exists once this build has kept the cache. */
static void name_mark(const struct cache_mount *cache, char path[PATH_MAX])
{
    path_format(path, "%s/%s", cache->stage->scratch, basename(cache->kept));
}

/* A forced build uses only what it has put there itself. */
static bool may_use(const struct cache_mount *cache)
{
    char mark[PATH_MAX];

    name_mark(cache, mark);
    return !json_is_true(json_object_get(cache->stage->plan, "force")) || access(mark, F_OK) == 0;
}

int cache_mount_lend(const struct cache_mount *cache, struct error *err)
{
    /* Neither another build nor a collection may remove it meanwhile. */
    AUTO_CLOSE int lock = store_lock(cache->stage->home, err);
    if (lock < 0)
        return lock;
    if (may_use(cache) && access(cache->kept, F_OK) == 0)
        return link_tree(cache->kept, cache->lent, err);
    int r = stage_make_root(cache->lent, err);
    return r < 0 ? r : 1;
}

static int spend(void *context, const struct walk_entry *entry, struct error *err)
{
    const uint64_t share = (uint64_t)entry->info.st_blocks * S_BLKSIZE;
    const uint64_t bytes = MAX(share, LEAST_ENTRY_BYTES);
    uint64_t *left = context;

    (void)err;
    if (bytes > *left)
        return -EFBIG;
    *left -= bytes;
    return 0;
}

/* Afterwards `fresh` is what was kept before, if anything. */
static int exchange(const struct cache_mount *cache, const char *fresh, struct error *err)
{
    char mark[PATH_MAX];

    AUTO_CLOSE int lock = store_lock(cache->stage->home, err);
    if (lock < 0)
        return lock;
    name_mark(cache, mark);
    unsigned flags = access(cache->kept, F_OK) == 0 ? RENAME_EXCHANGE : 0;
    if (renameat2(AT_FDCWD, fresh, AT_FDCWD, cache->kept, flags) < 0 ||
        create_file_at(AT_FDCWD, mark, 0600, NULL, 0) < 0)
        return err_sys(err, "keep the cache %s", cache->id);
    return 0;
}

static int drop(const struct cache_mount *cache, struct error *err)
{
    AUTO_CLOSE int lock = store_lock(cache->stage->home, err);
    if (lock < 0)
        return lock;
    say("the cache %s has grown past --max-size, and is emptied", cache->id);
    return remove_tree(AT_FDCWD, cache->kept, err);
}

int cache_mount_keep(const struct cache_mount *cache, bool stays, struct error *err)
{
    uint64_t left = (uint64_t)json_get_int(cache->stage->plan, "max_bytes");
    AUTO_CLOSE int fd = open_dir_at(AT_FDCWD, cache->lent);
    char fresh[PATH_MAX];

    if (fd < 0 || path_format(fresh, "%s/cache", cache->stage->path) < 0)
        return err_sys(err, "keep the cache %s", cache->id);
    int r = walk_tree(fd, "", spend, &left, err);
    if (r < 0)
        return r == -EFBIG ? drop(cache, err) : r;
    if (!stays && rename(cache->lent, fresh) < 0)
        return err_sys(err, "keep the cache %s", cache->id);
    r = stays ? link_tree(cache->lent, fresh, err) : 0;
    if (r < 0)
        return r;
    /* Or a crash of the host could leave it with empty files, which later steps would trust. */
    if (syncfs(fd) < 0)
        return err_sys(err, "keep the cache %s", cache->id);
    r = exchange(cache, fresh, err);
    if (r < 0)
        return r;
    return remove_tree(AT_FDCWD, fresh, err);
}
