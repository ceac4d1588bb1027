#include "build/layer_draft.h"

#include "base/io.h"
#include "base/walk.h"
#include "build/whiteouts.h"
#include "jail/ids.h"
#include "jail/mounts.h"
#include "template/finish_image.h"

#include <sys/mount.h>
#include <sys/xattr.h>

/* From this height on, small layers are joined. The rest of the room is for what is built upon
 * large ones, whose links would cost each template more than its own files do. */
#define TALL_STACK 24
#define SMALL_ENTRIES 200
#define SMALL_BYTES (8 * MIB)
/* One place stays free for what a step's sandbox mounts. */
#define TALLEST_STACK (STACK_MAX - 1)
/* With more, syncing the whole file system is quicker than syncing each. */
#define FEW_ENTRIES 64
#define WORK "work"
#define MERGED "merged"

static int open_files_of(const struct layer_draft *draft, const struct layer_name *layer)
{
    char path[PATH_MAX];

    path_format(path, "%s/" STACK_FILES, layer->text);
    return open_beneath(draft->home->fd, path, O_RDONLY | O_DIRECTORY);
}

static int link_top(struct layer_draft *draft, struct error *err)
{
    char from[PATH_MAX];

    if (path_format(from, "%s/%s/" STACK_FILES "/.", draft->home->path, draft->top.text) < 0)
        return err_sys(err, "find the layer beneath");
    draft->replaces_top = true;
    draft->beneath.count--;
    return link_tree(from, draft->files, err);
}

static int mount_overlay(struct layer_draft *draft, struct error *err)
{
    char merged[PATH_MAX];

    if (mkdirat(draft->fd, WORK, 0700) < 0 || mkdirat(draft->fd, MERGED, 0700) < 0 ||
        path_format(merged, "%s/" MERGED, draft->path) < 0)
        return err_sys(err, "create the overlay's folders");
    AUTO_CLOSE int work = open_dir_at(draft->fd, WORK);
    /* Without these it would mount, and then fail to replace a folder. */
    if (work < 0 || fsetxattr(work, "user.cloche", "", 0, 0) < 0)
        return err_sys(err, "set an extended attribute in %s, as layers need", draft->home->path);
    AUTO_CLOSE int mount =
        stack_mount_writable(draft->home, &draft->beneath, draft->root_fd, work, err);
    if (mount < 0)
        return mount;
    if (mount_at(mount, merged) < 0)
        return err_sys(err, "mount the image");
    draft->is_mounted = true;
    path_format(draft->files, "%s", merged);
    return 0;
}

static bool should_replace_top(const struct stack *stack, const struct layer_facts *top)
{
    bool is_small = top->entries <= SMALL_ENTRIES && top->bytes <= SMALL_BYTES;

    return stack->count >= (is_small ? TALL_STACK : TALLEST_STACK);
}

int layer_draft_begin(struct layer_draft *draft, const struct home *home, const char *parent,
                      const struct stack *stack, const struct layer_facts *top, struct error *err)
{
    *draft = (struct layer_draft){.home = home, .beneath = *stack, .fd = -1, .root_fd = -1};
    if (path_format(draft->path, "%s/draft", parent) < 0 ||
        path_format(draft->files, "%s/" STACK_FILES, draft->path) < 0 ||
        mkdir(draft->path, 0700) < 0)
        return err_sys(err, "create a folder for the layer");
    draft->fd = open_dir_at(AT_FDCWD, draft->path);
    if (mkdirat(draft->fd, STACK_FILES, 0755) == 0)
        draft->root_fd = open_dir_at(draft->fd, STACK_FILES);
    if (draft->root_fd < 0 || fchown(draft->root_fd, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "create %s", draft->files);
    if (stack->count == 0)
        return 0;

    draft->top = stack->layers[stack->count - 1];
    int r = should_replace_top(stack, top) ? link_top(draft, err) : 0;
    if (r < 0)
        return r;
    r = mount_overlay(draft, err);
    return r < 0 && stack->count == 1 && !is_shortage(-r) ? link_top(draft, err) : r;
}

static int unmount(struct layer_draft *draft, struct error *err)
{
    if (draft->is_mounted && umount2(draft->files, MNT_DETACH) < 0)
        return err_sys(err, "unmount the image");
    draft->is_mounted = false;
    int r = remove_tree(draft->fd, MERGED, err);
    if (r < 0)
        return r;
    return remove_tree(draft->fd, WORK, err);
}

static int settle(const struct layer_draft *draft, struct error *err)
{
    if (draft->beneath.count == 0)
        return whiteouts_settle(draft->root_fd, -1, err);

    AUTO_CLOSE int lower = stack_mount(draft->home, &draft->beneath, err);
    return lower < 0 ? lower : whiteouts_settle(draft->root_fd, lower, err);
}

static int store(const struct layer_draft *draft, const struct layer_facts *facts,
                 struct error *err)
{
    int r = stack_describe_layer(draft->fd, facts, err);
    if (r < 0)
        return r;
    if (facts->entries <= FEW_ENTRIES)
        return sync_tree(draft->fd, err);
    return syncfs(draft->fd) < 0 ? err_sys(err, "write the layer to disk") : 0;
}

int layer_draft_finish(struct layer_draft *draft, struct layer_name *ret_name, struct error *err)
{
    AUTO_CLOSE int origin = draft->replaces_top ? open_files_of(draft, &draft->top) : -1;
    struct layer_facts facts = {.depth = draft->beneath.count};
    struct digest digest;

    *ret_name = (struct layer_name){0};
    int r = unmount(draft, err);
    if (r < 0)
        return r;
    r = settle(draft, err);
    if (r < 0)
        return r;

    digest_init(&digest);
    digest_add_str(&digest, draft->top.text);
    digest_add_u64(&digest, facts.depth);
    r = finish_layer(draft->root_fd, origin, &digest, &facts, err);
    if (r < 0 || (facts.entries == 0 && !draft->replaces_top))
        return r;
    snprintf(ret_name->text, sizeof(ret_name->text), STACK_FOLDER "/%s",
             digest_finish(&digest).text);
    return store(draft, &facts, err);
}

void layer_draft_done(struct layer_draft *draft)
{
    struct error ignored;

    if (draft->is_mounted)
        umount2(draft->files, MNT_DETACH);
    if (draft->fd >= 0)
        remove_tree(AT_FDCWD, draft->path, &ignored);
    close_fd(&draft->root_fd);
    close_fd(&draft->fd);
}
