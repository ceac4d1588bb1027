/* Marks and sweeps. Counts of references would be quicker, but one that a crash or a restored
 * backup had left too low would lose a layer.
 *
 * Images come and go only under the store's lock. A build holds a lock on each of its layers until
 * its image is in the store.
 */
#include "base/io.h"
#include "base/walk.h"
#include "template/store.h"

#include <sys/file.h>

struct collection {
    json_t *needed; /* has a member for each "images/ID" and "layers/ID" that is */
    const char *folder;
    bool has_marked; /* all that the remaining images need */
    bool is_unsure;  /* one of those could not be read, and may need any layer */
};

static int mark(struct collection *collection, const char *name, struct error *err)
{
    if (json_object_set_new_nocheck(collection->needed, name, json_true()) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

static int mark_cached(void *collection, const struct walk_entry *entry, struct error *err)
{
    char target[PATH_MAX] = {0};

    if (!S_ISLNK(entry->info.st_mode))
        return 0;
    if (readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
        return errno == ENOENT ? 0 : err_sys(err, "read the link %s", entry->path);
    return str_starts(target, STEP_KEEPS) ? mark(collection, target + strlen(STEP_KEEPS), err) : 0;
}

static int mark_layers(struct collection *collection, int image_fd, struct error *err)
{
    json_auto_t *manifest = NULL;
    struct stack stack;

    int r = image_load_manifest(image_fd, &manifest, err);
    collection->is_unsure |= r < 0 && r != -ENOENT;
    stack_from_json(json_object_get(manifest, "layers"), &stack);
    for (size_t i = 0; i < stack.count; i++) {
        r = mark(collection, stack.layers[i].text, err);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Takes the lock, if it is free. */
static bool is_in_use(int fd)
{
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0)
        return true;
    return unlinkat(fd, IMAGE_SAVED, AT_REMOVEDIR) < 0 && errno == ENOTEMPTY;
}

static int sweep_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    struct collection *collection = context;
    char name[PATH_MAX];

    path_format(name, "%s/%s", collection->folder, entry->name);
    bool is_needed = json_object_get(collection->needed, name);
    if (is_needed && collection->has_marked)
        return 0;
    AUTO_CLOSE int fd = open_dir_at(entry->dir_fd, entry->name);
    if (fd < 0 && errno != ENOTDIR && errno != ENOENT)
        return err_sys(err, "open %s", name);
    /* What has files of its own may be another image's layer, and waits for the second round. */
    bool is_early = !collection->has_marked && *entry->name != '.';
    if (is_early && faccessat(fd, STACK_FILES, F_OK, 0) == 0)
        return 0;
    if (is_needed || is_in_use(fd) || (*entry->name == '.' && stack_is_held_as_base(fd)))
        return is_early ? mark_layers(collection, fd, err) : 0;
    /* The manifest goes first, so that half of one is never taken for a whole one. */
    unlinkat(fd, IMAGE_MANIFEST, 0);
    return remove_tree(entry->dir_fd, entry->name, err);
}

static int visit_folder(const struct home *home, const char *folder, walk_fn visit,
                        struct collection *collection, struct error *err)
{
    AUTO_CLOSE int fd = open_dir_at(home->fd, folder);

    if (fd < 0)
        return errno == ENOENT ? 0 : err_sys(err, "open %s/%s", home->path, folder);
    collection->folder = folder;
    return walk_dir(fd, visit, collection, err);
}

static int mark_named(const struct home *home, struct collection *collection, struct error *err)
{
    json_auto_t *ids = json_object();
    char name[PATH_MAX];
    const char *id;
    json_t *unused;

    int r = template_named_images(home, ids, err);
    if (r < 0)
        return r;
    json_object_foreach (ids, id, unused) {
        path_format(name, "images/%s", id);
        r = mark(collection, name, err);
        if (r < 0)
            return r;
    }
    return 0;
}

int store_collect(const struct home *home, struct error *err)
{
    json_auto_t *needed = json_object();
    struct collection collection = {.needed = needed};

    int r = mark_named(home, &collection, err);
    if (r < 0)
        return r;
    r = visit_folder(home, STEP_CACHE, mark_cached, &collection, err);
    if (r < 0)
        return r;
    r = visit_folder(home, "images", sweep_entry, &collection, err);
    if (r < 0 || collection.is_unsure)
        return r;
    collection.has_marked = true;
    r = visit_folder(home, "images", sweep_entry, &collection, err);
    if (r < 0)
        return r;
    return visit_folder(home, STACK_FOLDER, sweep_entry, &collection, err);
}

static int remove_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    (void)context;
    return remove_tree(entry->dir_fd, entry->name, err);
}

int store_empty_cache(const struct home *home, struct error *err)
{
    return visit_folder(home, STEP_CACHE, remove_entry, &(struct collection){0}, err);
}
