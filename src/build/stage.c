#include "build/stage.h"

#include "base/io.h"
#include "template/store.h"
#include "tiers/host_program.h"
#include "wire/protocol.h"
#include "wire/unpack.h"

#include <sys/mman.h>

#define UNPACK_TIMEOUT_MS (60 * 60 * 1000)
#define BYTES_PER_ENTRY (8 * KIB)
#define LEAST_ENTRIES 1000
/* These two go to the guest in one message. */
#define SETTINGS_MAX_BYTES (64 * KIB)
#define WARM_UP_ENV_MAX_BYTES (56 * KIB)
#define MAX_WORDS 5

int stage_begin(struct stage *stage, const struct home *home, const json_t *plan, struct error *err)
{
    uint64_t bytes = (uint64_t)json_get_int(plan, "max_bytes");
    const struct unpack_budget budget = {bytes, MAX(bytes / BYTES_PER_ENTRY, LEAST_ENTRIES)};

    *stage = (struct stage){home,
                            plan,
                            json_get_text(plan, "scratch", ""),
                            .budget_fd = memfd_create("budget", MFD_CLOEXEC),
                            .settings = json_pack("{s:{}, s:s}", "env", "warm_up", ""),
                            .build_env = json_object()};
    snprintf(stage->id, sizeof(stage->id), "%s/image", basename(stage->scratch));
    digest_init(&stage->history);
    /* So that no owner gets another's cached steps. */
    digest_add_str(&stage->history, json_get_text(plan, "owner", ""));
    if (write_all(stage->budget_fd, &budget, sizeof(budget)) < 0 ||
        path_format(stage->path, "%s/image", stage->scratch) < 0 ||
        path_format(stage->rootfs, "%s/rootfs", stage->path) < 0 || mkdir(stage->path, 0700) < 0)
        return err_sys(err, "create the image's folder");
    return 0;
}

void stage_done(struct stage *stage)
{
    close_fd(&stage->budget_fd);
    json_decref(stage->settings);
    json_decref(stage->build_env);
    json_decref(stage->inherited_env);
}

int stage_make_root(const char *path, struct error *err)
{
    if (mkdir(path, 0755) < 0 || chown(path, JAIL_FIRST_ID, JAIL_FIRST_ID) < 0)
        return err_sys(err, "create %s", path);
    return 0;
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
    return jail_complete(&jail.spec, UNPACK_TIMEOUT_MS, &status, err);
}

int stage_cache_path(const struct stage *stage, const char *kind, char path[PATH_MAX],
                     struct error *err)
{
    AUTO_CLOSE int cache = home_open_dir(stage->home, STEP_CACHE, err);
    struct digest so_far = stage->history;

    if (cache >= 0 && path_format(path, "%s/" STEP_CACHE "/%s-v1-%s", stage->home->path, kind,
                                  digest_finish(&so_far).text) < 0)
        return err_sys(err, "find the cache");
    return MIN(cache, 0);
}

static json_t *list_variables(json_t *variables)
{
    json_t *list = json_array(), *value;
    const char *name;

    json_object_foreach (variables, name, value)
        json_array_append_new(list, json_sprintf("%s=%s", name, json_string_value(value)));
    return list;
}

int stage_save_warm_up_env(const struct stage *stage, int folder_fd, struct error *err)
{
    json_auto_t *list = json_object_get(stage->plan, "command") ? list_variables(stage->build_env)
                                                                : json_incref(stage->inherited_env);

    if (json_array_size(list) == 0)
        return 0;
    if (json_dumpb(list, NULL, 0, 0) > WARM_UP_ENV_MAX_BYTES)
        return err_set(err, -E2BIG, "a start command's variables may total %d KiB",
                       (int)(WARM_UP_ENV_MAX_BYTES / KIB));
    json_auto_t *file = json_pack("{s:i, s:O}", "version", IMAGE_WARM_UP_ENV_VERSION, "env", list);
    return json_save(folder_fd, IMAGE_WARM_UP_ENV, file, err);
}

int stage_manifest(const struct stage *stage, json_t **ret_manifest, struct error *err)
{
    json_t *env = list_variables(json_object_get(stage->settings, "env"));

    *ret_manifest = json_copy(stage->settings);
    json_object_update_new(*ret_manifest,
                           json_pack("{s:i, s:I, s:o, s:s, s:i, s:s, s:O*}", "version",
                                     IMAGE_FORMAT_VERSION, "first_id", (json_int_t)JAIL_FIRST_ID,
                                     "env", env, "recipe", "", "size", 0, "source",
                                     json_get_text(stage->plan, "source", "?"), "owner",
                                     json_object_get(stage->plan, "owner")));
    if (json_array_size(env) > IMAGE_MAX_ENV ||
        json_dumpb(*ret_manifest, NULL, 0, 0) > SETTINGS_MAX_BYTES)
        return err_set(err, -E2BIG,
                       "a template has at most %d variables, and %d KiB of them and its warm-up",
                       IMAGE_MAX_ENV, (int)(SETTINGS_MAX_BYTES / KIB));
    return 0;
}
