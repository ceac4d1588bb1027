#include "audit/labels_xattr.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/setting.h"
#include "mcp/rpc.h"
#include "monitor/private_monitor.h"

#include <fcntl.h>

#define DEFAULT_MAX_OUTPUT (24 * KIB)
#define LEAST_OUTPUT 64
#define MOST_OUTPUT (16 * MIB)

static int check_options(const struct run_options *options, struct error *err)
{
    /* Now, because the sandbox is not opened before a tool needs it. */
    int r = sandbox_spec_check(&options->run.sandbox, err);
    if (r < 0)
        return r;
    if (options->run.max_output < LEAST_OUTPUT || options->run.max_output > MOST_OUTPUT)
        return err_set(err, -ERANGE, "--max-output must be from %d bytes to 16M", LEAST_OUTPUT);
    return 0;
}

/* From here on a monitor, or another host's server, starts and saves the sandboxes, and the deputy
 * reads the inputs. */
static int confine(struct home *home, const struct run *run, struct error *err)
{
    int r = run->remote ? 0 : monitor_fork_private(home, &run->sandbox, err);
    if (r < 0)
        return r;
    /* All that is still asked of the state folder is the free space on its disk, which any file
     * there can tell. */
    int file = openat(home->fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (file < 0)
        return err_sys(err, "create a file in %s", home->path);
    close_fd(&home->fd);
    home->fd = file;
    return run_confine(run, err);
}

static int work(struct setting *setting, struct mcp_session *mcp, struct call_queue *calls,
                struct run_report *report, struct error *err)
{
    const struct run_options *options = setting->options;
    const struct run *run = &options->run;

    /* Now, and not when the work is done and cannot come out. */
    bool may_be_private = run->sandbox.labels & LABEL_PRIVATE || options->policy.private.count > 0;
    int r = run->out_fd >= 0 && may_be_private ? labels_xattr_check_folder(run->out_fd, err) : 0;
    if (r < 0)
        return r;
    r = mcp_session_init(mcp, &setting->home, run, err);
    if (r < 0)
        return r;
    r = confine(&setting->home, run, err);
    if (r < 0)
        return r;
    r = mcp_serve(mcp, calls, err);
    if (r < 0)
        return r;
    return mcp_session_collect(mcp, report, err);
}

/* The receipt comes before the teardown, which can outlast a client's patience. */
static int serve(struct setting *setting, const struct run_options *options, struct error *err)
{
    AUTO(run_report_done) struct run_report report = {.ran = true};
    AUTO(mcp_session_done) struct mcp_session mcp = {0};
    AUTO(call_queue_done) struct call_queue calls = CALL_QUEUE_NONE;

    int r = work(setting, &mcp, &calls, &report, err);
    report_to_person(options, &report);
    r = setting_end(setting, options, r, err);
    return r < 0 ? r : report_status(options, &report);
}

int command_mcp(struct args *args, struct error *err)
{
    AUTO(run_options_done) struct run_options options = RUN_OPTIONS_DEFAULT;
    AUTO_SETTING(setting);

    options.is_session = options.needs_log = true;
    options.run.timeout_ms = CALL_PATIENCE_MS;
    options.run.max_output = DEFAULT_MAX_OUTPUT;
    options.run.sandbox.is_session = true;
    options.run.sandbox.sudo = true;
    options.run.sandbox.limits.writable = true;
    /* Nobody tells us what the model has read elsewhere. */
    options.run.sandbox.labels = LABEL_UNTRUSTED;
    int r = run_options_parse(&options, args, err);
    if (r < 0)
        return r;
    r = check_options(&options, err);
    if (r < 0)
        return r;
    r = setting_begin(&setting, &options, err);
    if (r < 0)
        return r;
    /* A task that is only in memory just lists the inputs, and each sandbox has its own log. */
    if (!setting.task.log.is_stored)
        options.run.sandbox.log = NULL;
    return serve(&setting, &options, err);
}
