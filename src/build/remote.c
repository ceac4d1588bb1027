#include "build/remote.h"

#include "base/io.h"
#include "build/run_step.h"
#include "wire/protocol.h"

#define SCRIPT "cloche-fetch.py"
#define FOLDER "/fetched" /* in the sandbox */
#define COMMIT_DIGITS 40

static bool is_git(const char *url)
{
    const char *path = strchrnul(strstr(url, "//") + 2, '/'), *end = url + strcspn(url, "?#");

    return str_starts(url, "git:") || (end > path && str_starts(end - strlen(".git"), ".git"));
}

static bool names_commit(const char *url)
{
    const char *ref = strchr(url, '#');

    return ref && strspn(ref + 1, "0123456789abcdef") == COMMIT_DIGITS &&
           strcspn(ref + 1, ":") == COMMIT_DIGITS;
}

/* Makes a stage of `base`, and the order for its one step. */
static int prepare(struct stage *stage, const char *argument, json_t **ret_order, struct error *err)
{
    AUTO_BUFFER struct buffer script = {0};
    char path[PATH_MAX];
    AUTO_IMAGE(base);

    int r = template_open(stage->home, "base", &base, err);
    if (r < 0)
        return err_wrap(err, r, "ADD fetches with the template base");
    r = stage_take_image(stage, &base, err);
    if (r < 0)
        return r;
    r = helper_path(SCRIPT, path, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read_all(fd, &script, MIB) < 0)
        return err_sys(err, "read %s", path);
    *ret_order = json_pack("{s:[s, s, s, s, s], s:{s:s}, s:s, s:s}", "argv", "/usr/bin/python3",
                           "-I", "-c", buffer_text(&script), argument, "env", "PATH",
                           "/usr/bin:/bin", "user", "root", "cwd", FOLDER);
    return *ret_order ? 0 : err_set(err, -ENOMEM, "out of memory");
}

static int fetch_files(struct step_input *input, struct error *err)
{
    const struct remote *remote = input->subject;
    struct progress *progress = input->progress;
    AUTO_FREE char *argument = json_dumps(remote->order, JSON_SORT_KEYS);
    json_auto_t *list =
        json_pack("[{s:s, s:s, s:s}]", "type", "cache", "target", FOLDER, "id", argument);
    json_auto_t *order = NULL;
    AUTO(run_mounts_done) struct run_mounts mounts = {.caches_stay = true};
    AUTO_STAGE(stage);

    int r = stage_begin(&stage, progress->stage->home, progress->stage->plan, err);
    if (r < 0)
        return r;
    r = prepare(&stage, argument, &order, err);
    if (r < 0)
        return r;
    r = run_mounts_plan(&mounts, progress, list, err);
    if (r < 0)
        return r;
    r = run_for_caches(&stage, progress->tier, order, &mounts, err);
    if (r < 0)
        return err_wrap(err, r, "fetch it");
    /* Not the cache's own folder: the guest may have put a link there. */
    path_format(input->folder, "%s", mounts.top);
    input->owns_folder = true;
    return 0;
}

int remote_find(struct remote *remote, struct step_input *input, struct progress *progress,
                const char *url, struct error *err)
{
    const json_t *step = progress->step;
    const char *checksum = json_get_text(step, "checksum", "");

    step_input_init(input, progress, "what was fetched");
    input->open = fetch_files;
    input->subject = remote;
    input->is_fixed = *checksum || (is_git(url) && names_commit(url));
    remote->order =
        json_pack("{s:s, s:b, s:s, s:O?}", "url", url, "is_git", is_git(url), "checksum", checksum,
                  "keep_git_dir", json_object_get(step, "keep-git-dir"));
    /* There is just the one cache. */
    input->selection.sources = remote->sources =
        json_pack("[s+]", GUEST_STEP_CACHES "/*/files", is_git(url) ? "" : "/*");
    if (json_is_true(json_object_get(step, "unpack")))
        input->selection.rules |= SELECT_ARCHIVES;
    return digest_add_json(&input->name, remote->order, err);
}

void remote_done(struct remote *remote)
{
    json_decref(remote->order);
    json_decref(remote->sources);
}
