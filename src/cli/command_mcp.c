#include "audit/labels_xattr.h"
#include "cli/commands.h"
#include "cli/report.h"
#include "cli/setting.h"
#include "mcp/rpc.h"

#define DEFAULT_MAX_OUTPUT (24 * KIB)
#define LEAST_OUTPUT 64
#define MOST_OUTPUT (16 * MIB)

static int check_options(const struct run_options *options, struct error *err)
{
    if (options->policy.secret_count > 0)
        return err_set(err, -ENOTSUP,
                       "a long-lived sandbox cannot have secrets; use 'cloche run' for that task");
    if (options->task.max_output < LEAST_OUTPUT || options->task.max_output > MOST_OUTPUT)
        return err_set(err, -ERANGE, "--max-output must be from %d bytes to 16M", LEAST_OUTPUT);
    return 0;
}

static int serve(const struct setting *setting, const struct run_options *options,
                 struct error *err)
{
    AUTO(task_report_done) struct task_report report = {.ran = true};
    AUTO(workbench_done) struct workbench bench;
    const struct task *task = &options->task;

    workbench_init(&bench, &setting->home, task);
    /* Now, and not when the work is done and cannot come out. */
    bool may_be_private = task->sandbox.labels & LABEL_PRIVATE || options->policy.private.count > 0;
    int r = task->out_fd >= 0 && may_be_private ? marks_check_folder(task->out_fd, err) : 0;
    if (r == 0)
        r = mcp_serve(&bench, err);
    if (r == 0)
        r = workbench_collect(&bench, &report, err);
    report_to_person(options, &report);
    return r < 0 ? r : report_status(options, &report);
}

int command_mcp(struct args *args, struct error *err)
{
    AUTO(run_options_done) struct run_options options = RUN_OPTIONS_DEFAULT;
    AUTO_SETTING(setting);

    options.is_session = options.needs_log = true;
    options.task.max_output = DEFAULT_MAX_OUTPUT;
    options.task.sandbox.limits.writable = true;
    /* Nobody tells us what the model has read elsewhere. */
    options.task.sandbox.labels = LABEL_UNTRUSTED;
    int r = run_options_parse(&options, args, err);
    if (r == 0)
        r = check_options(&options, err);
    if (r == 0)
        r = setting_begin(&setting, &options, err);
    if (r < 0)
        return r;
    int status = serve(&setting, &options, err);
    r = setting_end(&setting, &options, MIN(status, 0), err);
    return r < 0 ? r : status;
}
