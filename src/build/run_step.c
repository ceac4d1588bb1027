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

static int execute(struct sandbox *sandbox, const json_t *order, uint64_t timeout_ms,
                   struct error *err)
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
    return result.exit_code != 0 ? err_set(err, -EIO, "it ended with %s", result.error) : 0;
}

struct step {
    const struct stage *stage;
    const struct sandbox_spec *spec;
    const json_t *order;
    int layer_fd;
};

static int work_in_guest(const struct step *step, struct sandbox *sandbox, struct error *err)
{
    uint64_t timeout_ms = (uint64_t)json_get_int(step->stage->plan, "timeout_ms");

    if (sandbox->has_no_disk)
        say(SANDBOX_NO_DISK);
    int r = execute(sandbox, step->order, timeout_ms, err);
    if (r < 0)
        return r;
    /* A rule for methods or paths brings the authority too. */
    r = *step->spec->policy ? step_secrets_withdraw_trust(sandbox, err) : 0;
    if (r < 0)
        return r;
    r = saved_copy_files(sandbox->home, sandbox->name, sandbox->limits.disk_bytes, step->layer_fd,
                         err);
    if (r < 0)
        return r;
    return step_secrets_erase(step->layer_fd, json_object_get(step->stage->plan, "secrets"),
                              step->spec->keyring, err);
}

static int run_confined(const struct step *step, struct error *err)
{
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;

    int r = privilege_drop(&privilege_only_descriptors, err);
    if (r < 0)
        return r;
    r = sandbox_open(&sandbox, step->stage->home, step->spec, err);
    if (r < 0)
        return r;
    r = work_in_guest(step, &sandbox, err);
    sandbox_end(&sandbox);
    return r;
}

/* The child that reads what the guest sends. It has the layer's file, and a monitor that starts
 * only this step's sandbox. */
static int run_with_monitor(void *context, struct buffer *answer, struct error *err)
{
    const struct step *step = context;

    (void)answer;
    int r = monitor_fork_private(step->stage->home, step->spec, err);
    if (r < 0)
        return r;
    r = run_confined(step, err);
    monitor_dismiss();
    return r;
}

/* Writes the step's changes to `fd`. */
static int make_layer(const struct stage *stage, const struct tier *tier, const json_t *order,
                      int fd, struct error *err)
{
    AUTO_BUFFER struct buffer keyring = {0};
    struct sandbox_spec spec = {
        .tier = tier,
        .template = "",
        .limits = limits_from_json(json_object_get(stage->plan, "limits"), true),
        .image = stage->id,
        .cold = true,
        .is_session = true,
        .sudo = true,
        .policy = json_get_text(stage->plan, "policy", ""),
        .has_secrets = json_object_get(stage->plan, "secrets") != NULL,
    };
    struct step step = {stage, &spec, order, fd};
    const int fds[] = {fd, stage->home->fd};
    const struct child_job job = {"the step", run_with_monitor, &step, .fds = fds,
                                  .fd_count = ARRAY_LEN(fds)};

    int r = spec.has_secrets ? keyring_draw(&keyring, err) : 0;
    if (r < 0)
        return r;
    spec.keyring = cursor_over(keyring.data, keyring.len);
    r = stage_make_bootable(stage, NULL, err);
    if (r < 0)
        return r;
    return child_call(&job, NULL, err);
}

struct run {
    const struct tier *tier;
    const json_t *order;
};

static int run_and_unpack(struct stage *stage, void *context, struct error *err)
{
    AUTO_CLOSE int fd = open(stage->path, O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    const struct run *run = context;

    if (fd < 0)
        return err_sys(err, "create a file for the step's changes");
    int r = make_layer(stage, run->tier, run->order, fd, err);
    if (r < 0)
        return r;
    r = stage_unpack(stage, stage->rootfs, fd, (const char *const[]){"layer", NULL}, err);
    if (r < 0)
        return r;
    return stage_unpack(stage, stage->rootfs, -1, (const char *const[]){"prepare", NULL}, err);
}

int run_step(struct stage *stage, const struct tier *tier, const json_t *order, bool may_reuse,
             struct error *err)
{
    json_auto_t *facts = json_pack("[O, O, O*]", order, json_object_get(stage->settings, "env"),
                                   json_object_get(stage->plan, "secrets"));
    AUTO_FREE char *text = json_dumps(facts, JSON_SORT_KEYS);

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    digest_add_str(&stage->history, text);
    int r = stage_change(stage, may_reuse, run_and_unpack, &(struct run){tier, order}, err);
    if (r > 0)
        say("from the cache");
    return MIN(r, 0);
}
