#include "cli/setting.h"

#include "audit/budget.h"
#include "audit/receipt.h"
#include "base/io.h"
#include "base/text.h"
#include "cli/remote_setting.h"
#include "client/remote_server.h"
#include "jail/child.h"
#include "policy/narrow.h"
#include "run/host_mounts.h"
#include "run/patch_git.h"
#include "run/transfer.h"
#include "template/store.h"
#include "tiers/disk_folder.h"

#include <libgen.h>

#define SANDBOX_ID_DIGITS 20

static int open_home(struct setting *setting, struct run_options *options, struct error *err)
{
    struct digest_hex image;

    if (remote_is_on()) {
        home_note_unused();
        bool has_work = options->is_session || options->patch;
        return has_work ? home_open_temporary(&setting->home, err) : 0;
    }
    /* First: for a user who cannot have sandboxes, the templates would merely seem to be missing.
     */
    int r = jail_prepare(err);
    if (r < 0)
        return r;
    r = home_open(&setting->home, err);
    if (r < 0)
        return r;
    return template_resolve(&setting->home, options->run.sandbox.template, &image, err);
}

static int open_out_dir(struct setting *setting, struct run_options *options, struct error *err)
{
    const char *path = options->out_dir;

    (void)setting;
    if (!path)
        return 0;
    if (make_dirs(path, 0777) == 0)
        options->run.out_fd = open_dir_at(AT_FDCWD, path);
    if (options->run.out_fd < 0 || access(path, W_OK) < 0)
        return err_sys(err, "--out: cannot write to a folder '%s'", path);
    return 0;
}

/* Not emptied yet, so that a failure leaves an earlier patch as it was. */
static int open_patch(struct setting *setting, struct run_options *options, struct error *err)
{
    struct run *run = &options->run;

    if (!options->patch)
        return 0;
    if (remote_is_on()) /* no server clears this folder */
        scratch_sweep(&setting->home);
    int r = patch_begin(&setting->patch, &setting->home, &run->inputs, err);
    if (r == 0)
        r = patch_git_check(&setting->patch, err);
    if (r < 0)
        return err_wrap(err, r, "--patch");
    run->patch = &setting->patch;
    run->inputs.marks_ignored = true;
    if (options->is_session) {
        r = patch_files_open(&setting->patch_files, options->patch, err);
        return r < 0 ? err_wrap(err, r, "--patch") : 0;
    }
    run->patch_fd = open(options->patch, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return run->patch_fd < 0 ? err_sys(err, "--patch: cannot write '%s'", options->patch) : 0;
}

/* Where a session keeps its inputs, and the work so far. */
static int open_store(struct setting *setting, struct run_options *options, struct error *err)
{
    struct run *run = &options->run;

    if (!options->is_session)
        return 0;
    scratch_sweep(&setting->home); /* clients often end a session with SIGKILL */
    run->inputs.marks_ignored = options->out_dir || options->patch;
    run->baseline = &setting->baseline;
    run->out_path = options->out_dir;
    run->patch_path = options->patch;
    int r = baseline_open(&setting->baseline, &setting->home, err);
    if (r < 0 || (!options->out_dir && !options->patch))
        return r;
    r = scratch_create(&setting->home, &setting->store, err);
    run->store_fd = setting->store.fd;
    return r;
}

static void announce_copies(struct choice *choice, const char *reason)
{
    struct error earlier = choice->notice;

    err_record_set(&choice->notice, 0, "%s%s%s", reason,
                   *earlier.text && !choice->forced ? "; " : "",
                   choice->forced ? "" : earlier.text);
    choice->forced = false;
}

static void choose_how_to_mount(struct sandbox_spec *spec, struct choice *choice)
{
    struct error notice;

    if (host_mounts_choose_copies(spec, &notice))
        announce_copies(choice, notice.text);
}

static int check_key(void *home, struct buffer *answer, struct error *err)
{
    struct public_key key;

    (void)answer;
    return signing_own_key(home, true, &key, err);
}

/* Before the command runs, since it cannot be run again for the sake of its receipt. */
static int check_receipt(struct setting *setting, struct run_options *options, struct error *err)
{
    const char *path = options->receipt;
    struct stat info;

    if (!path)
        return 0;
    AUTO_FREE char *copy = strdup(path);
    bool exists = stat(path, &info) == 0;
    if (exists && S_ISDIR(info.st_mode))
        return err_set(err, -EISDIR, "--receipt: '%s' is a folder; name a file", path);
    if (!copy || (!exists && errno != ENOENT) ||
        access(exists || !*path ? path : dirname(copy), W_OK) < 0)
        return err_sys(err, "--receipt: cannot write '%s'", path);
    if (remote_is_on())
        return 0;
    /* In a child, so that no trace of the key is in our memory when we read the guest's bytes. */
    const struct child_job job = {"the check of the signing key", check_key, &setting->home,
                                  .fds = &setting->home.fd, .fd_count = 1};
    return child_call(&job, NULL, err);
}

static int find_tier(struct setting *setting, struct run_options *options, struct error *err)
{
    if (remote_is_on())
        return remote_setting_attach(options, &setting->task, &setting->remote, err);
    return choose_tier(&setting->home, options->isolation, options->run.sandbox.template,
                       &options->choice, err);
}

static int join_task(struct setting *setting, struct run_options *options, struct error *err)
{
    struct task *task = &setting->task;
    AUTO_POLICY struct policy asked = options->policy;

    options->policy = (struct policy){0};
    int r = task_open(task, &setting->home, options->task_id, NULL, err);
    if (r < 0)
        return r;
    r = budget_check_sandbox(task, err);
    if (r < 0)
        return r;
    r = policy_narrow(&task->policy, &asked, &options->policy, err);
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

    if (remote_is_on()) /* the server has found it */
        return 0;
    if (!options->task_id && !options->receipt && !options->needs_log && !asks)
        return 0;
    /* A session's sandboxes have logs of their own, unless they are to share one. */
    bool is_stored = options->is_session ? options->receipt || options->prompt : asks;
    const struct task_order order = {options->prompt ?: "", options->policy.json, NULL,
                                     DEFAULT_OWNER, .is_passing = !is_stored};
    int r;
    if (options->task_id)
        r = join_task(setting, options, err);
    else
        r = task_create(&setting->task, &setting->home, &order, err);
    if (r < 0)
        return r;
    /* A job that asks for its hosts is one to learn from, so its task stays until it expires. */
    bool learns = options->policy.askable.count > 0;
    setting->is_own = is_stored && !options->task_id && !learns;
    options->run.tells_questions = learns && !options->json && !options->is_session;
    if (options->run.tells_questions)
        say("afterwards, 'cloche policy learn %s' prints this run's policy", log->task);
    if (is_stored && !options->task_id) {
        setting->expiry_fd = task_let_expire(&setting->task, err);
        if (setting->expiry_fd < 0)
            return setting->expiry_fd;
    }
    if (options->is_session)
        options->run.inputs.listing = setting->task.log.is_stored ? LISTING_PROJECT : LISTING_FEW;
    options->run.task = &setting->task;
    options->run.sandbox.log = log;
    return random_hex(log->sandbox, SANDBOX_ID_DIGITS + 1) < 0
               ? err_sys(err, "draw the sandbox's id")
               : 0;
}

/* On cgroup v2 a process can do this only while it is alone, and a session's helpers are forked
 * before its first keeper. If it fails, starting that keeper finds another way or says why. */
static void step_into_leaf_cgroup(void)
{
    AUTO(cgroup_host_close) struct cgroup_host host;
    struct error ignored;

    cgroup_host_open(&host, &ignored);
}

int setting_begin(struct setting *setting, struct run_options *options, struct error *err)
{
    static int (*const steps[])(struct setting *, struct run_options *, struct error *) = {
        open_home, open_out_dir, open_patch, open_store, check_receipt, find_tier, find_task,
    };
    struct sandbox_spec *spec = &options->run.sandbox;
    struct choice *choice = &options->choice;

    setting->options = options;
    options->run.deputy = &setting->deputy;
    for (size_t i = 0; i < ARRAY_LEN(steps); i++) {
        int r = steps[i](setting, options, err);
        if (r < 0)
            return r;
    }
    spec->tier = choice->tier;
    int r = host_mounts_examine(spec, &setting->home, err);
    if (r < 0)
        return r;
    choose_how_to_mount(spec, choice);
    /* From the claim on, since the proxy must be able to end TLS for a sandbox that is not yet
     * sealed. */
    for (size_t i = 0; i < options->run.inputs.label_count; i++)
        spec->labels |= options->run.inputs.labels[i].private ? LABEL_PRIVATE : 0;
    if (*choice->notice.text && !choice->forced && !options->json)
        say("%s", choice->notice.text);
    if (!options->is_session)
        return 0;
    if (!remote_is_on())
        step_into_leaf_cgroup();
    return setting_delegate(setting, NULL, err);
}

static int write_receipt(struct setting *setting, struct error *err)
{
    const char *path = setting->options->receipt;
    AUTO_BUFFER struct buffer envelope = {0};

    int r = remote_is_on() ? remote_fetch_receipt(&envelope, err)
                           : receipt_make(&setting->home, &setting->task.log, &envelope, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0 || write_all(fd, envelope.data, envelope.len) < 0 || close(take_fd(&fd)) < 0)
        return err_sys(err, "%s", path);
    return 0;
}

static int begin_session(struct setting *setting, struct error *err)
{
    const char *receipt = setting->options->receipt;

    if (setting->has_begun)
        return setting->earlier_patch;
    int r = receipt ? patch_files_move_aside(AT_FDCWD, receipt, receipt, err) : 0;
    if (r < 0)
        return r;
    r = setting->options->patch ? patch_files_clear(&setting->patch_files, err) : 0;
    setting->has_begun = r >= 0;
    setting->earlier_patch = r;
    return r;
}

static int serve_as_deputy(void *context, enum deputy_request request, int fd, struct error *err)
{
    struct setting *setting = context;
    const struct run_options *options = setting->options;
    unsigned labels = 0;

    if (request == DEPUTY_INPUTS && options->is_session) {
        const struct run *run = &options->run;
        int r = transfer_write_inputs(&run->inputs, fd, run->sandbox.log, &labels, err);
        return r < 0 ? r : (int)labels;
    }
    if (request == DEPUTY_DIFF && options->patch)
        return patch_git_compare(&setting->patch, err);
    if (request == DEPUTY_BEGIN && options->is_session)
        return begin_session(setting, err);
    if (request == DEPUTY_PATCH_FILE && options->patch && setting->has_begun)
        return patch_files_serve(&setting->patch_files, fd, setting->patch.made_fd, err);
    /* A client that has only listed the tools leaves an earlier receipt as it is. */
    if (request == DEPUTY_RECEIPT && options->receipt)
        return options->is_session && !setting->has_begun ? 0 : write_receipt(setting, err);
    return err_set(err, -EPERM, "the deputy does not serve request %u", request);
}

static void clean_up(void *context)
{
    struct setting *setting = context;
    struct error ignored;

    patch_done(&setting->patch);
    scratch_done(&setting->store);
    /* A session's log is there to be read afterwards, if it has had a sandbox. */
    if (setting->is_own && !setting->has_begun)
        task_remove(&setting->home, setting->task.log.task, NULL, &ignored);
    if (setting->sweeps) {
        cgroup_sweep();
        disk_folder_sweep(&setting->home);
    }
}

int setting_delegate(struct setting *setting, const struct sandbox *sandbox, struct error *err)
{
    const struct run_options *options = setting->options;
    const struct deputy_duties duties = {serve_as_deputy, clean_up, setting,
                                         sandbox ? sandbox->control_fd : -1};
    bool sends_inputs = !sandbox && options->run.inputs.count > 0;

    setting->sweeps = sandbox && sandbox->keeper;
    if (!sends_inputs && !options->patch && !options->receipt && !setting->is_own &&
        !setting->sweeps && setting->store.fd < 0)
        return 0;
    return deputy_start(&setting->deputy, &duties, err);
}

static int order_receipt(struct setting *setting, struct error *err)
{
    int r;

    if (setting->deputy.pid)
        r = deputy_ask(&setting->deputy, DEPUTY_RECEIPT, -1, err);
    else
        r = write_receipt(setting, err);
    return r < 0 ? err_wrap(err, r, "write the receipt") : 0;
}

int setting_end(struct setting *setting, const struct run_options *options, int result,
                struct error *err)
{
    struct error second;

    if (result >= 0)
        return options->receipt ? order_receipt(setting, err) : 0;
    log_add(options->run.sandbox.log, "failure", 0,
            json_pack("{s:o}", "error", json_text(err->text)), &second);
    if (options->receipt && order_receipt(setting, &second) < 0)
        say("%s", second.text);
    return result;
}

void setting_done(struct setting *setting)
{
    if (setting->deputy.pid)
        deputy_done(&setting->deputy);
    else
        clean_up(setting);
    buffer_done(&setting->remote.policy);
    patch_files_done(&setting->patch_files);
    baseline_done(&setting->baseline);
    close_fd(&setting->expiry_fd);
    task_close(&setting->task);
    home_close(&setting->home);
}
