#include "cli/setting.h"

#include "audit/budget.h"
#include "audit/receipt.h"
#include "base/io.h"
#include "base/text.h"
#include "policy/narrow.h"
#include "run/patch.h"
#include "template/store.h"

#include <libgen.h>

#define SANDBOX_ID_DIGITS 20

static int open_out_dir(struct run_options *options, struct error *err)
{
    const char *path = options->out_dir;

    if (make_dirs(path, 0777) == 0)
        options->run.out_fd = open_dir_at(AT_FDCWD, path);
    if (options->run.out_fd < 0 || access(path, W_OK) < 0)
        return err_sys(err, "--out: cannot write to a folder '%s'", path);
    return 0;
}

/* Not emptied yet, so that a failure leaves an earlier patch as it was. */
static int open_patch(struct run_options *options, struct error *err)
{
    int r = patch_check(&options->run.inputs, err);

    if (r == 0 &&
        (options->run.patch_fd = open(options->patch, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) < 0)
        r = err_sys(err, "cannot write '%s'", options->patch);
    return r < 0 ? err_wrap(err, r, "--patch") : 0;
}

static void announce_copies(struct choice *choice, const char *reason)
{
    struct error earlier = choice->notice;

    err_record_set(&choice->notice, 0, "%s, so --mount copies the folders, within --disk%s%s",
                   reason, *earlier.text && !choice->forced ? "; " : "",
                   choice->forced ? "" : earlier.text);
    choice->forced = false;
}

static void choose_how_to_mount(struct sandbox_spec *spec, struct choice *choice)
{
    struct error reason;

    for (size_t i = 0; i < spec->folder_count && !spec->copies_folders; i++) {
        const char *path = spec->folders[i].host;
        if (!spec->tier->shares_folders)
            err_record_set(&reason, 0, "the %s tier cannot share the host's folders",
                           spec->tier->name);
        else if (!mounts_can_bind_alone(path))
            err_record_set(&reason, 0, "only root can share %s without what is mounted beneath it",
                           path);
        else
            continue;
        spec->copies_folders = true;
        announce_copies(choice, reason.text);
    }
}

/* Before the task runs, since it cannot be run again for the sake of its receipt. */
static int check_receipt(const struct home *home, const char *path, struct error *err)
{
    AUTO_FREE char *copy = strdup(path);
    struct public_key key;
    struct stat info;

    bool exists = stat(path, &info) == 0;
    if (exists && S_ISDIR(info.st_mode))
        return err_set(err, -EISDIR, "--receipt: '%s' is a folder; name a file", path);
    if (!copy || (!exists && errno != ENOENT) ||
        access(exists || !*path ? path : dirname(copy), W_OK) < 0)
        return err_sys(err, "--receipt: cannot write '%s'", path);
    return signing_own_key(home, true, &key, err);
}

static int join_task(struct setting *setting, struct run_options *options, struct error *err)
{
    struct task *task = &setting->task;
    AUTO_POLICY struct policy asked = options->policy;

    options->policy = (struct policy){0};
    int r = task_open(task, &setting->home, options->task_id, NULL, err)
                ?: budget_check_sandbox(task, err);
    if (r == 0)
        r = policy_narrow(&task->policy, &asked, &options->policy, err);
    if (r == 0 && options->is_session)
        r = policy_refuse_secrets(&options->policy, options->task_id, err);
    if (r < 0)
        return r;
    options->run.sandbox.labels |= task->log.chain.labels;
    options->run.sandbox.public_only = json_is_true(json_object_get(task->entry, "public_only"));
    return run_options_apply_policy(options, err);
}

static int find_task(struct setting *setting, struct run_options *options, struct error *err)
{
    struct log *log = &setting->task.log;
    bool asks = policy_asks(&options->policy);

    if (!options->task_id && !options->receipt && !options->needs_log && !asks)
        return 0;
    int r = options->task_id
                ? join_task(setting, options, err)
                : task_create(&setting->task, &setting->home,
                              &(struct task_order){options->prompt ?: "", options->policy.json,
                                                   NULL, DEFAULT_OWNER, .is_passing = !asks},
                              err);
    if (r < 0)
        return r;
    setting->is_own = asks && !options->task_id;
    options->run.task = &setting->task;
    options->run.sandbox.log = log;
    return random_hex(log->sandbox, SANDBOX_ID_DIGITS + 1) < 0
               ? err_sys(err, "draw the sandbox's id")
               : 0;
}

int setting_begin(struct setting *setting, struct run_options *options, struct error *err)
{
    struct sandbox_spec *spec = &options->run.sandbox;
    struct choice *choice = &options->choice;
    struct digest_hex image;

    /* First: for a user who cannot have sandboxes, the templates would merely seem to be missing.
     */
    int r = jail_prepare(err) ?: home_open(&setting->home, err) ?: template_resolve(&setting->home, spec->template, &image, err);
    if (r == 0 && options->out_dir)
        r = open_out_dir(options, err);
    if (r == 0 && options->patch)
        r = open_patch(options, err);
    if (r == 0 && options->receipt)
        r = check_receipt(&setting->home, options->receipt, err);
    if (r == 0)
        r = choose_tier(&setting->home, options->isolation, spec->template, choice, err)
                ?: find_task(setting, options, err);
    if (r < 0)
        return r;
    spec->tier = choice->tier;
    choose_how_to_mount(spec, choice);
    /* From the claim on, since the proxy must be able to end TLS for a sandbox that is not yet
     * sealed. */
    for (size_t i = 0; i < options->run.inputs.label_count; i++)
        spec->labels |= options->run.inputs.labels[i].private ? LABEL_PRIVATE : 0;
    if (*choice->notice.text && !choice->forced && !options->json)
        say("%s", choice->notice.text);
    return 0;
}

static int write_receipt(struct setting *setting, const char *path, struct error *err)
{
    AUTO_BUFFER struct buffer envelope = {0};

    int r = receipt_make(&setting->home, &setting->task.log, &envelope, err);
    AUTO_CLOSE int fd = r < 0 ? -1 : open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (r == 0 &&
        (fd < 0 || write_all(fd, envelope.data, envelope.len) < 0 || close(take_fd(&fd)) < 0))
        r = err_sys(err, "%s", path);
    return r < 0 ? err_wrap(err, r, "write the receipt") : 0;
}

int setting_end(struct setting *setting, const struct run_options *options, int result,
                struct error *err)
{
    struct error second;

    if (result < 0)
        log_add(options->run.sandbox.log, "failure", 0,
                json_pack("{s:o}", "error", json_text(err->text)), &second);
    int r = options->receipt ? write_receipt(setting, options->receipt, &second) : 0;
    if (r < 0 && result < 0)
        say("%s", second.text);
    else if (r < 0)
        *err = second;
    return result < 0 ? result : r;
}

void setting_done(struct setting *setting)
{
    struct error ignored;

    if (setting->is_own)
        task_remove(&setting->home, setting->task.log.task, NULL, &ignored);
    task_close(&setting->task);
    home_close(&setting->home);
}
