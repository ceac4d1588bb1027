#include "build/run_mounts.h"

#include "base/io.h"
#include "base/text.h"
#include "build/step_secrets.h"
#include "jail/ids.h"
#include "wire/protocol.h"
#include "wire/unpack.h"

#define BOUND "/bound" /* in a bind mount's own folder */
#define LARGEST_ID 65534

static bool is_type(const struct run_mount *mount, const char *type)
{
    return str_equal(json_get_text(mount->asked, "type", ""), type);
}

static bool has_flag(const struct run_mount *mount, const char *name)
{
    return json_is_true(json_object_get(mount->asked, name));
}

static int check_target(const char *target, struct error *err)
{
    static const char *const taken[] = {"/proc", "/sys", GUEST_TOOLS, GUEST_STEP_FILES};
    bool is_taken = str_equal(target, "/") || str_equal(target, "/dev");

    for (size_t i = 0; i < ARRAY_LEN(taken); i++)
        is_taken |= path_is_within(target, taken[i]);
    return is_taken ? err_set(err, -EINVAL, "nothing can be mounted on %s", target) : 0;
}

static int plan_input(struct run_mounts *mounts, struct run_mount *mount, struct progress *progress,
                      struct error *err)
{
    char source[PATH_MAX];

    if (path_format(source, "/%s", json_get_text(mount->asked, "source", "")) < 0)
        return err_sys(err, "read a mount's source");
    path_simplify(source);
    mount->sources = json_pack("[s]", source);
    mount->input = &mounts->inputs[mounts->input_count++];
    mount->input->stream_fd = -1;
    int r = step_input_find(mount->input, progress, json_get_text(mount->asked, "from", NULL), err);
    if (r < 0)
        return r;
    mount->input->selection.sources = mount->sources;
    mount->input->selection.rules |= SELECT_LITERALLY | (source[1] ? SELECT_TOP : 0);
    return 0;
}

static int plan_mount(struct run_mounts *mounts, struct run_mount *mount, struct progress *progress,
                      struct error *err)
{
    const char *target = json_get_text(mount->asked, "target", NULL);
    const bool has_from = json_object_get(mount->asked, "from") != NULL;

    int r = target ? progress_path(progress, target, mount->target, err) : 0;
    if (r < 0)
        return r;
    r = check_target(mount->target, err);
    if (r < 0)
        return r;
    if (MAX(json_get_int(mount->asked, "uid"), json_get_int(mount->asked, "gid")) > LARGEST_ID)
        return err_set(err, -ERANGE, "a mount's uid and gid may be at most %d", LARGEST_ID);
    if (is_type(mount, "cache") && !has_from && json_object_get(mount->asked, "source"))
        return err_set(err, -ENOTSUP, "a cache mount's source needs a from, to say whose it is");
    if (is_type(mount, "bind") || (is_type(mount, "cache") && has_from))
        return plan_input(mounts, mount, progress, err);
    return 0;
}

int run_mounts_plan(struct run_mounts *mounts, struct progress *progress, const json_t *list,
                    struct error *err)
{
    const size_t count = json_array_size(list);

    if (count == 0)
        return 0;
    if (count > RUN_MOUNTS_MAX)
        return err_set(err, -E2BIG, "a step has at most %d mounts", RUN_MOUNTS_MAX);
    mounts->all = calloc(count, sizeof(*mounts->all));
    mounts->inputs = calloc(count, sizeof(*mounts->inputs));
    if (!mounts->all || !mounts->inputs)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < count; i++) {
        struct run_mount *mount = &mounts->all[mounts->count++];
        mount->asked = json_array_get(list, i);
        mount->position = (int)i;
        mount->cache.turn_fd = -1;
        int r = plan_mount(mounts, mount, progress, err);
        if (r < 0)
            return r;
    }
    return 0;
}

void run_mounts_done(struct run_mounts *mounts)
{
    for (size_t i = 0; i < mounts->count; i++) {
        cache_mount_done(&mounts->all[i].cache);
        json_decref(mounts->all[i].sources);
    }
    for (size_t i = 0; i < mounts->input_count; i++)
        step_input_done(&mounts->inputs[i]);
    free(mounts->all);
    free(mounts->inputs);
    free(mounts->for_guest);
}

static int set_owner_and_mode(const struct run_mount *mount, const char *path, mode_t usual_mode,
                              struct error *err)
{
    const json_t *mode = json_object_get(mount->asked, "mode");

    if (chown(path, JAIL_FIRST_ID + (uid_t)json_get_int(mount->asked, "uid"),
              JAIL_FIRST_ID + (gid_t)json_get_int(mount->asked, "gid")) < 0 ||
        chmod(path, mode ? (mode_t)json_integer_value(mode) & ALLPERMS : usual_mode) < 0)
        return err_sys(err, "set the owner and mode of the mount on %s", mount->target);
    return 0;
}

static int write_file(const struct run_mount *mount, const char *path, const char *text,
                      mode_t usual_mode, struct error *err)
{
    if (create_file_at(AT_FDCWD, path, 0600, text, strlen(text)) < 0)
        return err_sys(err, "write the file for %s", mount->target);
    return set_owner_and_mode(mount, path, usual_mode, err);
}

static int unpack_input(const struct step_input *input, const char *root, const char *to,
                        struct error *err)
{
    char rules[16];

    snprintf(rules, sizeof(rules), "%u", input->summary.has_folder ? 0 : COPY_ONE_FILE);
    return unpack_aside(input->progress->stage, root, input->stream_fd,
                        (const char *const[]){"copy", to, rules, "", "", NULL}, err);
}

/* As for Docker, another start or owner makes it another cache. */
static int name_cache(struct run_mount *mount, const struct stage *stage, const char *above,
                      struct error *err)
{
    const json_t *asked = mount->asked;
    json_auto_t *facts =
        json_pack("[O, O?, O?, O?, s]", json_object_get(asked, "id"), json_object_get(asked, "uid"),
                  json_object_get(asked, "gid"), json_object_get(asked, "mode"),
                  mount->input ? mount->input->summary.contents.text : "");
    struct digest key;

    digest_init(&key);
    int r = digest_add_json(&key, facts, err);
    if (r < 0)
        return r;
    return cache_mount_init(&mount->cache, stage, json_get_text(asked, "id", ""), key, above, err);
}

static int by_cache(const void *a, const void *b)
{
    return strcmp(((const struct run_mount *)a)->cache.kept,
                  ((const struct run_mount *)b)->cache.kept);
}

static int lock_caches(struct run_mounts *mounts, const struct stage *stage, const char *above,
                       struct error *err)
{
    const char *last_locked = "";

    for (struct run_mount *mount = mounts->all; mount < mounts->all + mounts->count; mount++) {
        int r = is_type(mount, "cache") ? name_cache(mount, stage, above, err) : 0;
        if (r < 0)
            return r;
    }
    qsort(mounts->all, mounts->count, sizeof(*mounts->all), by_cache);
    for (struct run_mount *mount = mounts->all; mount < mounts->all + mounts->count; mount++) {
        if (!str_equal(json_get_text(mount->asked, "sharing", ""), "locked") ||
            str_equal(mount->cache.kept, last_locked))
            continue;
        int r = cache_mount_lock(&mount->cache, err);
        if (r < 0)
            return r;
        last_locked = mount->cache.kept;
    }
    return 0;
}

static int provide_cache(const struct run_mount *mount, struct error *err)
{
    if (access(mount->cache.lent, F_OK) == 0) /* the step mounts it twice */
        return 0;
    int r = cache_mount_lend(&mount->cache, err);
    if (r <= 0)
        return r;
    r = mount->input ? unpack_input(mount->input, mount->cache.lent, "/", err) : 0;
    if (r < 0)
        return r;
    return set_owner_and_mode(mount, mount->cache.lent, 0755, err);
}

static int provide_bind(const struct run_mount *mount, char path[PATH_MAX], struct error *err)
{
    char root[PATH_MAX];

    path_format(root, "%s", path);
    if (path_format(path, "%s" BOUND, root) < 0)
        return err_sys(err, "name the files for %s", mount->target);
    int r = stage_make_root(root, err);
    if (r < 0)
        return r;
    return unpack_input(mount->input, root, BOUND, err);
}

struct provision {
    const struct stage *stage;
    struct cursor keyring;
    json_t *env;
};

/* Returns 1 if there is a file to mount. */
static int provide_secret(const struct run_mount *mount, const struct provision *provision,
                          const char *path, struct error *err)
{
    const char *variable = json_get_text(mount->asked, "env", NULL);
    struct placeholder placeholder;

    int r =
        step_secrets_find(json_object_get(provision->stage->plan, "secrets"), provision->keyring,
                          json_get_text(mount->asked, "id", ""), &placeholder, err);
    if (r < 0 && has_flag(mount, "required"))
        return r;
    if (r < 0) {
        say("%s", err->text);
        return 0;
    }
    if (variable)
        json_object_set_new(provision->env, variable, json_string(placeholder.text));
    if (!*mount->target)
        return 0;
    r = write_file(mount, path, placeholder.text, 0400, err);
    return r < 0 ? r : 1;
}

/* Returns 1 if there is something to mount. `path` is free for that, and becomes where it is. */
static int provide(const struct run_mount *mount, const struct provision *provision,
                   char path[PATH_MAX], struct error *err)
{
    int r = 0;

    if (is_type(mount, "secret"))
        return provide_secret(mount, provision, path, err);
    if (is_type(mount, "script"))
        r = write_file(mount, path, json_get_text(mount->asked, "text", ""), 0755, err);
    if (is_type(mount, "bind"))
        r = provide_bind(mount, path, err);
    if (is_type(mount, "cache")) {
        path_format(path, "%s", mount->cache.lent);
        r = provide_cache(mount, err);
    }
    return r < 0 ? r : 1;
}

/* So that one comes before those inside it, and of two on one path the later covers the earlier. */
static int by_target(const void *a, const void *b)
{
    const struct run_mount *first = a, *second = b;
    const int order = strcmp(first->target, second->target);

    return order != 0 ? order : first->position - second->position;
}

static bool is_kept(const struct run_mount *mount)
{
    return is_type(mount, "cache") && !has_flag(mount, "readonly");
}

static int provide_all(struct run_mounts *mounts, const struct provision *provision,
                       struct error *err)
{
    json_auto_t *list = json_array();
    char path[PATH_MAX];

    qsort(mounts->all, mounts->count, sizeof(*mounts->all), by_target);
    for (size_t i = 0; i < mounts->count; i++) {
        const struct run_mount *mount = &mounts->all[i];
        if (path_format(path, "%s" GUEST_STEP_FILES "/%zu", mounts->top, i) < 0)
            return err_sys(err, "name the files for %s", mount->target);
        int r = provide(mount, provision, path, err);
        if (r < 0)
            return r;
        if (r == 0)
            continue;
        mounts->has_caches |= is_kept(mount);
        json_t *each =
            json_pack("{s:s, s:s*, s:b, s:O*}", "target", mount->target, "source",
                      is_type(mount, "tmpfs") ? NULL : path + strlen(mounts->top), "readonly",
                      has_flag(mount, "readonly"), "size", json_object_get(mount->asked, "size"));
        if (json_array_append_new(list, each) < 0)
            return err_set(err, -ENOMEM, "out of memory");
    }
    mounts->for_guest = json_dumps(list, JSON_COMPACT);
    return mounts->for_guest ? 0 : err_set(err, -ENOMEM, "out of memory");
}

int run_mounts_provide(struct run_mounts *mounts, const struct stage *stage, struct cursor keyring,
                       json_t *env, struct error *err)
{
    char files[PATH_MAX], caches[PATH_MAX];

    int r = stage_make_bootable(stage, mounts->count > 0 ? mounts->top : NULL, err);
    if (r < 0 || mounts->count == 0)
        return r;
    if (path_format(files, "%s" GUEST_STEP_FILES, mounts->top) < 0 ||
        path_format(caches, "%s" GUEST_STEP_CACHES, mounts->top) < 0)
        return err_sys(err, "name the mounts' folder");
    r = stage_make_root(files, err);
    if (r < 0)
        return r;
    r = stage_make_root(caches, err);
    if (r < 0)
        return r;
    r = lock_caches(mounts, stage, caches, err);
    if (r < 0)
        return r;
    return provide_all(mounts, &(struct provision){stage, keyring, env}, err);
}

int run_mounts_keep(const struct run_mounts *mounts, const struct stage *stage, int fd,
                    struct error *err)
{
    AUTO_CLOSE int top = open_dir_at(AT_FDCWD, mounts->top);

    int r = unpack_aside(stage, mounts->top, fd, (const char *const[]){"layer", NULL}, err);
    for (size_t i = 0; r == 0 && i < mounts->count; i++) {
        const struct run_mount *mount = &mounts->all[i];
        if (!is_kept(mount))
            continue;
        /* The guest may have put a link in its place, or on the way to it. */
        AUTO_CLOSE int folder =
            open_beneath(top, mount->cache.lent + strlen(mounts->top) + 1, O_PATH | O_DIRECTORY);
        r = folder < 0 ? 0 : cache_mount_keep(&mount->cache, mounts->caches_stay, err);
    }
    return r;
}
