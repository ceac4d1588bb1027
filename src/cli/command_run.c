#include "cli/commands.h"
#include "cli/report.h"
#include "cli/setting.h"

#include <signal.h>

static struct sandbox sandbox = SANDBOX_NONE;

/* The keeper would clean up after our death anyway. This way it is done when the prompt returns. */
static void on_interrupt(int number)
{
    sandbox_abort(&sandbox);
    raise(number);
}

static void handle_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    /* A second Ctrl-C does not wait. */
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND | SA_NODEFER};

    for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
        struct sigaction inherited;
        if (sigaction(numbers[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
    }
    /* In the background, a terminal is then an input that has ended, not a reason to stop. */
    signal(SIGTTIN, SIG_IGN);
}

static int perform(struct setting *setting, const struct run *run, struct run_report *report,
                   struct error *err)
{
    int r = run_begin(run, &setting->home, &sandbox, report, err);
    if (r < 0)
        return r;
    r = setting_delegate(setting, &sandbox, err);
    if (r < 0)
        return r;
    return run_execute(run, &sandbox, report, err);
}

static int run(struct run_options *options, struct run_report *report, struct error *err)
{
    AUTO_SETTING(setting);

    int r = setting_begin(&setting, options, err);
    if (r < 0)
        return r;
    handle_signals();
    r = perform(&setting, &options->run, report, err);
    run_end(&sandbox, report);
    const char *cause = run_cause_of_end(report, r);
    r = setting_end(&setting, options, r, err);
    if (options->run.remote)
        remote_sandbox_end(options->run.sandbox.log, cause);
    return r;
}

int command_run(struct args *args, struct error *err)
{
    AUTO(run_options_done) struct run_options options = RUN_OPTIONS_DEFAULT;
    AUTO(run_report_done) struct run_report report = {0};
    AUTO(output_done) struct output output = {0};

    int r = run_options_parse(&options, args, err);
    output.capture = options.json;
    options.run.omits_digests = !options.json;
    options.run.on_output = output_take;
    options.run.context = &output;
    options.run.stdin_fd = STDIN_FILENO;
    if (r == 0)
        r = run(&options, &report, err);

    if (!options.json) {
        report_to_person(&options, &report);
    } else {
        int printed = report_as_json(&options, &report, &output, r < 0 ? err : NULL, err);
        r = printed < 0 ? printed : r;
    }
    return r < 0 ? r : report_status(&options, &report);
}
