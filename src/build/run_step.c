#include "build/run_step.h"

#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "build/step_secrets.h"
#include "client/ending.h"
#include "client/exec.h"
#include "client/sandbox.h"
#include "client/saved.h"
#include "egress/keyring.h"
#include "jail/child.h"
#include "monitor/private_monitor.h"
#include "template/store.h"

#define OUTPUT_MAX_BYTES (16 * MIB)
#define DENIALS_TOLD_MAX 10

/* `context` is a buffer for the start of a character that is not yet whole. */
static int show(void *context, enum lane lane, const void *data, size_t len, struct error *err)
{
    AUTO_BUFFER struct buffer inert = {0};
    struct buffer *unshown = context;

    (void)lane, (void)err;
    buffer_put(unshown, data, len);
    size_t whole = unshown->len - text_unfinished(unshown->data, unshown->len);
    text_escape(&inert, unshown->data, whole, TEXT_OUTPUT);
    buffer_consume(unshown, whole);
    write_all(STDERR_FILENO, inert.data, inert.len);
    return 0;
}

static void tell_denials(struct sandbox *sandbox)
{
    sandbox_fetch_denials(sandbox);
    for (size_t i = 0; i < MIN(sandbox->denials.count, DENIALS_TOLD_MAX); i++)
        denials_say(&sandbox->denials.items[i]);
}

/* `has_ended` is set if the command came to an end by itself, whatever its status. */
static int execute(struct sandbox *sandbox, const json_t *order, uint64_t timeout_ms,
                   bool *has_ended, struct error *err)
{
    struct http_peer peer = http_peer_of_session(sandbox->home, sandbox->name);
    AUTO_BUFFER struct buffer unshown = {0};
    struct exec_result result;
    struct exec exec = {
        .peer = &peer,
        .argv = json_object_get(order, "argv"),
        .env = json_object_get(order, "env"),
        .cwd = json_get_text(order, "cwd", NULL),
        .timeout_ms = MAX(timeout_ms, 1), /* 0 would be no limit */
        .max_output = OUTPUT_MAX_BYTES,
        .on_output = show,
        .context = &unshown,
    };

    peer.user = json_get_text(order, "user", NULL);
    int r = exec_run(&exec, &result, err);
    if (result.output_bytes > OUTPUT_MAX_BYTES)
        say("the rest of this step's output is left out");
    tell_denials(sandbox);
    if (r == -ETIMEDOUT)
        return err_set(err, r, "it was stopped at its --timeout of %s",
                       format_duration(timeout_ms).text);
    if (r == -ECONNABORTED)
        return err_set(err, r, "its sandbox %s",
                       ending_explain(ending_find(sandbox->home, sandbox->name, &(int64_t){0})));
    if (r < 0)
        return r;
    *has_ended = true;
    return result.exit_code != 0 ? err_set(err, -EIO, "it ended with %s", result.error) : 0;
}

struct step {
    const struct stage *stage;
    const struct tier *tier;
    const json_t *order;
    struct run_mounts *mounts;
    struct sandbox_spec spec;
    int layer_fd;  /* gets the changes to the image; or -1 */
    int caches_fd; /* gets those to the caches, and stays empty unless all of them came */
};

static int fetch_changes(const struct step *step, const struct sandbox *sandbox,
                         enum saved_part part, int fd, struct error *err)
{
    int r =
        saved_copy_files(sandbox->home, sandbox->name, part, sandbox->limits.disk_bytes, fd, err);
    if (r < 0)
        return r;
    return step_secrets_erase(fd, json_object_get(step->stage->plan, "secrets"), step->spec.keyring,
                              err);
}

static int fetch_caches(const struct step *step, const struct sandbox *sandbox, struct error *err)
{
    if (!step->mounts->has_caches)
        return 0;
    int r = fetch_changes(step, sandbox, SAVED_STEP_CACHES, step->caches_fd, err);
    if (r < 0 && ftruncate(step->caches_fd, 0) < 0)
        return err_sys(err, "drop the changes to the caches");
    return r;
}

static int work_in_guest(const struct step *step, struct sandbox *sandbox, struct error *err)
{
    uint64_t timeout_ms = (uint64_t)json_get_int(step->stage->plan, "timeout_ms");
    bool has_ended = false;
    struct error ignored;

    if (sandbox->has_no_disk)
        say(SANDBOX_NO_DISK);
    int r = execute(sandbox, step->order, timeout_ms, &has_ended, err);
    /* What a failed step has downloaded is worth keeping for the next try. */
    if (r < 0 && has_ended && step->layer_fd >= 0)
        fetch_caches(step, sandbox, &ignored);
    if (r < 0)
        return r;
    r = fetch_caches(step, sandbox, err);
    if (r < 0 || step->layer_fd < 0)
        return r;
    /* A rule for methods or paths brings the authority too. */
    r = *step->spec.policy ? step_secrets_withdraw_trust(sandbox, err) : 0;
    if (r < 0)
        return r;
    return fetch_changes(step, sandbox, SAVED_ALL_CHANGES, step->layer_fd, err);
}

static int run_confined(const struct step *step, struct error *err)
{
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;

    int r = privilege_drop(&privilege_only_descriptors, err);
    if (r < 0)
        return r;
    r = sandbox_open(&sandbox, step->stage->home, &step->spec, err);
    if (r < 0)
        return r;
    r = work_in_guest(step, &sandbox, err);
    sandbox_end(&sandbox);
    return r;
}

/* The child that reads what the guest sends. It has the files for that, and a monitor that starts
 * only this step's sandbox. */
static int run_with_monitor(void *context, struct buffer *answer, struct error *err)
{
    const struct step *step = context;

    (void)answer;
    int r = monitor_fork_private(step->stage->home, &step->spec, err);
    if (r < 0)
        return r;
    r = run_confined(step, err);
    monitor_dismiss();
    return r;
}

static struct sandbox_spec spec_for(const struct step *step, struct cursor keyring)
{
    const json_t *plan = step->stage->plan;
    const bool is_offline = str_equal(json_get_text(step->order, "network", ""), "none");

    return (struct sandbox_spec){
        .tier = step->tier,
        .template = "",
        .limits = limits_from_json(json_object_get(plan, "limits"), true),
        .image = step->stage->id,
        .cold = true,
        .is_session = true,
        .sudo = true,
        .policy = is_offline ? "" : json_get_text(plan, "policy", ""),
        .has_secrets = !is_offline && json_object_get(plan, "secrets"),
        .keyring = keyring,
        .step_mounts = step->mounts->for_guest ?: "[]",
    };
}

static int run_in_child(struct step step, struct error *err)
{
    const struct stage *stage = step.stage;
    const int fds[] = {step.layer_fd, step.caches_fd, stage->home->fd};
    const struct child_job job = {"the step", run_with_monitor, &step, .fds = fds,
                                  .fd_count = ARRAY_LEN(fds)};
    json_auto_t *order = json_deep_copy(step.order);
    json_t *env = json_object_get(order, "env");
    AUTO_BUFFER struct buffer drawn = {0};

    int r = json_object_get(stage->plan, "secrets") ? keyring_draw(&drawn, err) : 0;
    if (r < 0)
        return r;
    const struct cursor keyring = cursor_over(drawn.data, drawn.len);
    json_object_update_missing(env, json_object_get(order, "proxies"));
    r = run_mounts_provide(step.mounts, stage, keyring, env, err);
    if (r < 0)
        return r;
    step.order = order;
    step.spec = spec_for(&step, keyring);
    return child_call(&job, NULL, err);
}

static int create_file(const struct stage *stage, struct error *err)
{
    int fd = open(stage->path, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);

    return fd < 0 ? err_sys(err, "create a file for the step's changes") : fd;
}

static int run_and_keep_caches(struct step step, struct error *err)
{
    struct error ignored; /* the command's own failure says more */

    AUTO_CLOSE int fd = step.caches_fd = create_file(step.stage, err);
    if (fd < 0)
        return fd;
    int r = run_in_child(step, err);
    if (lseek(fd, 0, SEEK_END) <= 0)
        return r;
    int kept = run_mounts_keep(step.mounts, step.stage, fd, r < 0 ? &ignored : err);
    return r < 0 ? r : kept;
}

int run_for_caches(const struct stage *stage, const struct tier *tier, const json_t *order,
                   struct run_mounts *mounts, struct error *err)
{
    return run_and_keep_caches((struct step){stage, tier, order, mounts, .layer_fd = -1}, err);
}

static int run_and_unpack(struct stage *stage, void *context, struct error *err)
{
    struct step *step = context;

    AUTO_CLOSE int fd = step->layer_fd = create_file(stage, err);
    if (fd < 0)
        return fd;
    int r = run_and_keep_caches(*step, err);
    if (r < 0)
        return r;
    r = stage_unpack(stage, stage->rootfs, fd, (const char *const[]){"layer", NULL}, err);
    if (r < 0)
        return r;
    return stage_unpack(stage, stage->rootfs, -1, (const char *const[]){"prepare", NULL}, err);
}

/* As for Docker, it makes no difference which cache a step has, or which proxies. */
static int add_to_history(struct stage *stage, const json_t *order, struct error *err)
{
    json_t *counted = json_deep_copy(order), *mount;
    json_auto_t *facts = json_pack("[o, O, O*]", counted, json_object_get(stage->settings, "env"),
                                   json_object_get(stage->plan, "secrets"));
    size_t i;

    if (!facts)
        return err_set(err, -ENOMEM, "out of memory");
    json_object_del(counted, "proxies");
    json_array_foreach (json_object_get(counted, "mounts"), i, mount) {
        json_object_del(mount, "sharing");
        if (str_equal(json_get_text(mount, "type", ""), "cache"))
            json_object_del(mount, "id");
    }
    return digest_add_json(&stage->history, facts, err);
}

int run_step(struct progress *progress, const json_t *order, struct error *err)
{
    AUTO(run_mounts_done) struct run_mounts mounts = {0};
    struct step step = {progress->stage, progress->tier, order, .mounts = &mounts};

    int r = run_mounts_plan(&mounts, progress, json_object_get(order, "mounts"), err);
    if (r < 0)
        return r;
    r = add_to_history(progress->stage, order, err);
    if (r < 0)
        return r;
    r = step_input_change_stage(progress, mounts.inputs, mounts.input_count, run_and_unpack, &step,
                                err);
    if (r > 0)
        say("from the cache");
    return MIN(r, 0);
}
