/* A step's entry in the cache is a symbolic link, which names the layer that it made. */
#include "build/stage.h"

#include "base/io.h"
#include "base/text.h"
#include "base/walk.h"
#include "build/layer_draft.h"
#include "tiers/host_program.h"
#include "wire/file_capabilities.h"
#include "wire/protocol.h"
#include "wire/unpack.h"

#include <sys/mman.h>
#include <sys/mount.h>

#define UNPACK_TIMEOUT_MS (60 * 60 * 1000)
#define BYTES_PER_ENTRY (8 * KIB)
#define LEAST_ENTRIES 1000
#define MAX_WORDS 5
#define CHANGE "change" /* the kind of those entries */
#define NO_CHANGE "."

static void stop_showing(struct stage *stage)
{
    if (*stage->shown)
        umount2(stage->shown, MNT_DETACH);
    *stage->shown = '\0';
}

static void cut_stack(struct stage *stage, size_t count)
{
    while (stage->stack.count > count)
        close_fd(&stage->held[--stage->stack.count].fd);
}

int stage_start_over(struct stage *stage, struct error *err)
{
    uint64_t bytes = (uint64_t)json_get_int(stage->plan, "max_bytes");
    const struct unpack_budget budget = {.bytes = bytes,
                                         .entries = MAX(bytes / BYTES_PER_ENTRY, LEAST_ENTRIES)};

    stop_showing(stage);
    cut_stack(stage, 0);
    digest_init(&stage->history);
    /* So that no owner gets another's cached steps, or a layer by naming its digest. */
    digest_add_str(&stage->history, json_get_text(stage->plan, "owner", ""));
    if (write_all_at(stage->budget_fd, &budget, sizeof(budget), 0) < 0)
        return err_sys(err, "note the image's greatest size");
    return 0;
}

int stage_begin(struct stage *stage, const struct home *home, const json_t *plan, struct error *err)
{
    *stage = (struct stage){home,
                            plan,
                            json_get_text(plan, "scratch", ""),
                            .budget_fd = memfd_create("budget", MFD_CLOEXEC),
                            .settings = json_pack("{s:{}, s:s}", "env", "warm_up", ""),
                            .build_env = json_object()};
    if (stage->budget_fd < 0 || path_format(stage->path, "%s/stage-XXXXXX", stage->scratch) < 0 ||
        !mkdtemp(stage->path))
        return err_sys(err, "create the image's folder");
    snprintf(stage->id, sizeof(stage->id), "%.30s/%.20s/" STAGE_BOOT, basename(stage->scratch),
             basename(stage->path));
    return stage_start_over(stage, err);
}

void stage_done(struct stage *stage)
{
    stop_showing(stage);
    cut_stack(stage, 0);
    close_fd(&stage->budget_fd);
    json_decref(stage->settings);
    json_decref(stage->build_env);
    json_decref(stage->inherited_env);
}

/* Takes the layer's descriptor. Whatever lay at its depth makes way. */
static int put_layer(struct stage *stage, const struct layer_name *name, struct stage_layer layer,
                     struct error *err)
{
    if (layer.facts.depth > stage->stack.count || layer.facts.depth >= STACK_MAX) {
        close_fd(&layer.fd);
        return err_set(err, -EBADMSG, "%s/%s is damaged", stage->home->path, name->text);
    }
    stop_showing(stage);
    cut_stack(stage, layer.facts.depth);
    stage->held[stage->stack.count] = layer;
    stage->stack.layers[stage->stack.count++] = *name;
    return 0;
}

static int take_stack(struct stage *stage, const struct stack *stack, struct error *err)
{
    for (size_t i = 0; i < stack->count; i++) {
        struct stage_layer layer;
        layer.fd = stack_hold_layer(stage->home, &stack->layers[i], &layer.facts, err);
        if (layer.fd < 0)
            return layer.fd;
        int r = put_layer(stage, &stack->layers[i], layer, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static void add_files_to_history(struct stage *stage)
{
    size_t count = stage->stack.count;

    digest_add_str(&stage->history, count > 0 ? stage->stack.layers[count - 1].text : "");
}

int stage_take_image(struct stage *stage, const struct image *image, struct error *err)
{
    int r = take_stack(stage, &image->stack, err);

    add_files_to_history(stage);
    return r;
}

int stage_take_stage(struct stage *stage, const struct stage *parent, struct error *err)
{
    json_decref(stage->settings);
    stage->settings = json_deep_copy(parent->settings);
    if (!stage->settings || json_object_update(stage->build_env, parent->build_env) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    stage->inherited_env = json_incref(parent->inherited_env);
    stage->history = parent->history;
    return take_stack(stage, &parent->stack, err);
}

/* So that --max-size means the same with the cache and without. */
static bool can_afford(const struct stage *stage, const struct layer_facts *facts)
{
    struct layer_facts replaced = {0};
    struct unpack_budget left;

    if (facts->depth < stage->stack.count)
        replaced = stage->held[facts->depth].facts;
    uint64_t bytes = facts->bytes - MIN(facts->bytes, replaced.bytes);
    uint64_t entries = facts->entries - MIN(facts->entries, replaced.entries);
    if (read_exactly_at(stage->budget_fd, &left, sizeof(left), 0) < 0 || bytes > left.bytes ||
        entries > left.entries)
        return false;
    left.bytes -= bytes;
    left.entries -= entries;
    return write_all_at(stage->budget_fd, &left, sizeof(left), 0) == 0;
}

/* An empty name stands for no change. */
static int note_in_cache(const struct stage *stage, const char *entry,
                         const struct layer_name *name, struct error *err)
{
    char target[PATH_MAX], fresh[PATH_MAX];

    path_format(target, "%s%s", stage->is_import ? "" : STEP_KEEPS, name->text);
    if (path_format(fresh, "%s/entry", stage->path) < 0 ||
        symlink(*name->text ? target : NO_CHANGE, fresh) < 0 || rename(fresh, entry) < 0)
        return err_sys(err, "note the step in the cache");
    return 0;
}

static int take_from_cache(struct stage *stage, const char *entry, struct error *err)
{
    char target[PATH_MAX] = {0};
    struct stage_layer layer;
    struct layer_name name;

    if (readlink(entry, target, sizeof(target) - 1) < 0)
        return 0;
    if (str_equal(target, NO_CHANGE))
        return 1;
    bool is_kept = str_starts(target, STEP_KEEPS);
    if (!stack_name_from_text(target + (is_kept ? strlen(STEP_KEEPS) : 0), &name))
        return 0;
    layer.fd = stack_hold_layer(stage->home, &name, &layer.facts, err);
    if (layer.fd < 0 || !can_afford(stage, &layer.facts)) {
        close_fd(&layer.fd);
        return 0;
    }
    int r = put_layer(stage, &name, layer, err);
    if (r == 0 && !is_kept && !stage->is_import)
        r = note_in_cache(stage, entry, &name, err);
    return r < 0 ? r : 1;
}

static int keep_draft(struct stage *stage, struct layer_draft *draft, const char *entry,
                      struct error *err)
{
    struct stage_layer layer;
    struct layer_name name;

    int r = layer_draft_finish(draft, &name, err);
    if (r < 0)
        return r;
    if (*name.text) {
        layer.fd = stack_adopt_layer(stage->home, draft->path, &name, &layer.facts, err);
        if (layer.fd < 0)
            return layer.fd;
        r = put_layer(stage, &name, layer, err);
        if (r < 0)
            return r;
    }
    return note_in_cache(stage, entry, &name, err);
}

static int make_layer(struct stage *stage, const char *entry, stage_change_fn change, void *context,
                      struct error *err)
{
    const struct layer_facts *top = &stage->held[MAX(stage->stack.count, 1) - 1].facts;
    AUTO_LAYER_DRAFT(draft);

    int r = layer_draft_begin(&draft, stage->home, stage->path, &stage->stack, top, err);
    if (r < 0)
        return r;
    path_format(stage->rootfs, "%s", draft.files);
    r = change(stage, context, err);
    if (r >= 0 && stage->ending)
        r = stage_unpack(stage, stage->rootfs, -1, stage->ending, err);
    *stage->rootfs = '\0';
    if (r < 0)
        return r;
    return keep_draft(stage, &draft, entry, err);
}

int stage_reuse(struct stage *stage, struct error *err)
{
    char entry[PATH_MAX];

    int r = stage_cache_path(stage, CHANGE, stage->history, entry, err);
    if (r < 0)
        return r;
    r = take_from_cache(stage, entry, err);
    if (r > 0)
        add_files_to_history(stage);
    return r;
}

int stage_change(struct stage *stage, bool may_reuse, stage_change_fn change, void *context,
                 struct error *err)
{
    char entry[PATH_MAX];

    int r = may_reuse ? stage_reuse(stage, err) : 0;
    if (r != 0)
        return r;
    r = stage_cache_path(stage, CHANGE, stage->history, entry, err);
    if (r < 0)
        return r;
    r = make_layer(stage, entry, change, context, err);
    /* The same step may do something else another time, and later ones fit only this outcome. */
    add_files_to_history(stage);
    return r;
}

static int run_action(struct stage *stage, void *words, struct error *err)
{
    return stage_unpack(stage, stage->rootfs, -1, words, err);
}

int stage_adjust(struct stage *stage, const char *const *words, struct error *err)
{
    const struct digest before = stage->history;
    char program[PATH_MAX];

    int r = helper_path(UNPACK_PROGRAM, program, err);
    if (r < 0)
        return r;
    /* Another release may act otherwise. If it does not, the later steps stay in the cache. */
    if (digest_add_identity(&stage->history, program) < 0)
        return err_sys(err, "examine %s", program);
    for (const char *const *word = words; *word; word++)
        digest_add_str(&stage->history, *word);
    r = stage_change(stage, !json_is_true(json_object_get(stage->plan, "force")), run_action,
                     (void *)words, err);
    stage->history = before;
    add_files_to_history(stage);
    return MIN(r, 0);
}

int stage_show(struct stage *stage, struct error *err)
{
    char path[PATH_MAX];

    if (*stage->shown)
        return 0;
    if (path_format(path, "%s/shown", stage->path) < 0 || make_dirs(path, 0755) < 0)
        return err_sys(err, "create %s", path);
    if (stage->stack.count > 0) {
        AUTO_CLOSE int mount = stack_mount(stage->home, &stage->stack, err);
        if (mount < 0)
            return mount;
        if (mount_at(mount, path) < 0)
            return err_sys(err, "mount the stage's files");
    }
    path_format(stage->shown, "%s", path);
    return 0;
}

int stage_make_root(const char *path, struct error *err)
{
    if (mkdir(path, 0755) < 0 || chown(path, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "create %s", path);
    return 0;
}

static void tell_of_weakened(const struct stage *stage)
{
    const uint64_t place = offsetof(struct unpack_budget, weakened);
    AUTO_BUFFER struct buffer names = {0};
    struct unpack_weakened weakened;

    if (read_exactly_at(stage->budget_fd, &weakened, sizeof(weakened), place) < 0 ||
        weakened.count == 0)
        return;
    file_capabilities_name(&names, weakened.capabilities);
    say("%.*s%s asked for %s, which no sandbox has, and will run without",
        (int)sizeof(weakened.first_path), weakened.first_path,
        weakened.count > 1 ? " and other programs" : "", buffer_text(&names) ?: "capabilities");
    write_all_at(stage->budget_fd, &(struct unpack_weakened){0}, sizeof(weakened), place);
}

int stage_unpack(const struct stage *stage, const char *root, int fd, const char *const *words,
                 struct error *err)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    const char *argv[MAX_WORDS + 2] = {"/" UNPACK_PROGRAM};
    struct unpacker_jail jail;
    int status;

    int r = host_program_unpacker(root, &jail, err);
    if (r < 0)
        return r;
    if (fd >= 0 && lseek(fd, 0, SEEK_SET) < 0)
        return err_sys(err, "read what is to be unpacked");
    for (size_t i = 0; i < MAX_WORDS && words[i]; i++)
        argv[i + 1] = words[i];
    jail.spec.argv = argv;
    jail.spec.more_fds = (const int[]){fd < 0 ? nothing : fd, stage->budget_fd};
    jail.spec.more_fd_count = 2;
    r = jail_complete(&jail.spec, UNPACK_TIMEOUT_MS, &status, err);
    tell_of_weakened(stage);
    return r;
}

int stage_cache_path(const struct stage *stage, const char *kind, struct digest key,
                     char path[PATH_MAX], struct error *err)
{
    AUTO_CLOSE int cache = home_open_dir(stage->home, STEP_CACHE, err);

    if (cache >= 0 && path_format(path, "%s/" STEP_CACHE "/%s-v1-%s", stage->home->path, kind,
                                  digest_finish(&key).text) < 0)
        return err_sys(err, "find the cache");
    return MIN(cache, 0);
}
