#include "template/stack.h"

#include "base/io.h"
#include "jail/mounts.h"

#include <sys/file.h>
#include <sys/mount.h>

#define LAYER_FORMAT_VERSION 1
#define MANIFEST "manifest.json"
#define ADOPT_ATTEMPTS 3
#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)

bool stack_name_from_text(const char *text, struct layer_name *ret)
{
    const size_t start = strlen(STACK_FOLDER "/"), end = sizeof(ret->text) - 1;

    if ((!str_starts(text, STACK_FOLDER "/") && !str_starts(text, "images/")) ||
        strlen(text) != end || strspn(text + start, "0123456789abcdef") != end - start)
        return false;
    memcpy(ret->text, text, sizeof(ret->text));
    return true;
}

bool stack_from_json(const json_t *names, struct stack *ret)
{
    ret->count = 0;
    if (json_array_size(names) == 0 || json_array_size(names) > STACK_MAX)
        return false;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *text = json_string_value(json_array_get(names, i));
        if (!text || !stack_name_from_text(text, &ret->layers[i]))
            return false;
    }
    ret->count = json_array_size(names);
    return true;
}

json_t *stack_to_json(const struct stack *stack)
{
    json_t *names = json_array();

    for (size_t i = 0; i < stack->count; i++)
        json_array_append_new(names, json_string(stack->layers[i].text));
    return names;
}

int stack_hold_layer(const struct home *home, const struct layer_name *name,
                     struct layer_facts *ret_facts, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(home->fd, name->text, O_RDONLY | O_DIRECTORY);
    json_auto_t *manifest = NULL;

    if (fd < 0 || flock(fd, LOCK_SH) < 0)
        return err_sys(err, "open %s/%s", home->path, name->text);
    /* After the lock, since a collection removes the manifest first. */
    int r = json_load_versioned(fd, MANIFEST, LAYER_FORMAT_VERSION, &manifest, err);
    if (r < 0)
        return err_wrap(err, r, "%s/%s", home->path, name->text);
    if (faccessat(fd, STACK_FILES, F_OK, 0) < 0)
        return err_sys(err, "find the files of %s/%s", home->path, name->text);
    *ret_facts = (struct layer_facts){
        .bytes = (uint64_t)json_get_int(manifest, "size"),
        .entries = (uint64_t)json_get_int(manifest, "entries"),
        .depth = (size_t)json_get_int(manifest, "depth"),
    };
    return take_fd(&fd);
}

int stack_hold_base(const struct home *home, const struct stack *stack)
{
    char path[PATH_MAX];

    path_format(path, "%s/" MANIFEST, stack->layers[0].text);
    AUTO_CLOSE int fd = stack->count > 1 ? open_beneath(home->fd, path, O_RDONLY) : -1;
    return fd < 0 || flock(fd, LOCK_SH) < 0 ? -1 : take_fd(&fd);
}

bool stack_is_held_as_base(int folder_fd)
{
    AUTO_CLOSE int fd = open_beneath(folder_fd, MANIFEST, O_RDONLY | O_NONBLOCK);

    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0;
}

int stack_describe_layer(int folder_fd, const struct layer_facts *facts, struct error *err)
{
    json_auto_t *manifest = json_pack(
        "{s:i, s:I, s:I, s:I}", "version", LAYER_FORMAT_VERSION, "size", (json_int_t)facts->bytes,
        "entries", (json_int_t)facts->entries, "depth", (json_int_t)facts->depth);

    return json_save(folder_fd, MANIFEST, manifest, err);
}

/* It takes no lock on the store, which a recipe holds for minutes. So at any moment another build
 * may bring the same layer, or a collection may remove it. */
int stack_adopt_layer(const struct home *home, const char *path, const struct layer_name *name,
                      struct layer_facts *ret_facts, struct error *err)
{
    AUTO_CLOSE int layers = home_open_dir(home, STACK_FOLDER, err);
    if (layers < 0)
        return layers;
    AUTO_CLOSE int own = open_dir_at(AT_FDCWD, path);
    if (own < 0 || flock(own, LOCK_SH) < 0)
        return err_sys(err, "lock the new layer");

    for (int attempt = 0; attempt < ADOPT_ATTEMPTS; attempt++) {
        int held = stack_hold_layer(home, name, ret_facts, err);
        if (held >= 0 || is_shortage(-held))
            return held;
        bool is_damaged = faccessat(home->fd, name->text, F_OK, 0) == 0 && attempt > 0;
        if (renameat2(AT_FDCWD, path, home->fd, name->text, is_damaged ? RENAME_EXCHANGE : 0) < 0)
            continue;
        if (fsync(layers) < 0)
            break;
        return stack_hold_layer(home, name, ret_facts, err);
    }
    return err_sys(err, "store %s/%s", home->path, name->text);
}

struct lowers {
    int fds[STACK_MAX];
    size_t count;
    char option[256]; /* as long as fsconfig() takes */
};

static void lowers_done(struct lowers *lowers)
{
    close_fds(lowers->fds, lowers->count);
}

/* By their descriptors' numbers, the highest layer first. Their paths would not fit. */
static int open_lowers(const struct home *home, const struct stack *stack, struct lowers *lowers,
                       struct error *err)
{
    char path[PATH_MAX];
    size_t len = 0;

    for (size_t i = stack->count; i-- > 0;) {
        path_format(path, "%s/" STACK_FILES, stack->layers[i].text);
        int fd = open_beneath(home->fd, path, O_PATH | O_DIRECTORY);
        if (fd < 0)
            return err_sys(err, "open %s/%s (rebuild the template with --force)", home->path, path);
        lowers->fds[lowers->count++] = fd;
        size_t room = sizeof(lowers->option) - len;
        len += (size_t)snprintf(lowers->option + len, room, "%d%s", fd, i > 0 ? ":" : "");
        if (len >= sizeof(lowers->option))
            return err_set(err, -EMFILE, "too many files are open to mount the image's layers");
    }
    return 0;
}

static int mount_by_numbers(unsigned attributes, const char *const *options, struct error *err)
{
    AUTO_CLOSE int before = open(".", O_PATH | O_CLOEXEC);

    if (before < 0 || chdir("/proc/self/fd") < 0)
        return err_sys(err, "enter /proc/self/fd");
    AUTO_CLOSE int fd = mount_new("overlay", attributes, options);
    int r = fd < 0 ? err_sys(err, "mount the image's layers with overlayfs") : 0;
    if (fchdir(before) < 0)
        return err_sys(err, "return to the working folder");
    return r < 0 ? r : take_fd(&fd);
}

int stack_mount(const struct home *home, const struct stack *stack, struct error *err)
{
    AUTO(lowers_done) struct lowers lowers = {0};

    int r = open_lowers(home, stack, &lowers, err);
    if (r < 0)
        return r;
    if (stack->count == 1) { /* an overlay needs two */
        int fd = mount_copy_read_only(lowers.fds[0]);
        return fd < 0 ? err_sys(err, "bind the image") : fd;
    }
    /* Without userxattr, it heeds only attributes that nothing in a jail can set. */
    const char *const options[] = {"lowerdir", lowers.option, NULL};
    return mount_by_numbers(INERT | MOUNT_ATTR_RDONLY, options, err);
}

int stack_mount_writable(const struct home *home, const struct stack *stack, int upper_fd,
                         int work_fd, struct error *err)
{
    AUTO(lowers_done) struct lowers lowers = {0};
    char upper[16], work[16];

    int r = open_lowers(home, stack, &lowers, err);
    if (r < 0)
        return r;
    snprintf(upper, sizeof(upper), "%d", upper_fd);
    snprintf(work, sizeof(work), "%d", work_fd);
    /* userxattr also rules out redirects and metacopy, whatever the host's defaults are. */
    const char *const options[] = {"lowerdir", lowers.option, "upperdir",  upper, "workdir",  work,
                                   "index",    "off",         "userxattr", "",    "volatile", "",
                                   NULL};
    return mount_by_numbers(INERT, options, err);
}
