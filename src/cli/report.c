#include "cli/report.h"

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "run/outcome.h"

#include <inttypes.h>

#define MAX_LINES_OF_FILES 20
#define MAX_LINES_OF_DENIALS 10

static void tell_ending(const struct run *run, const struct run_report *report)
{
    const struct limits *limits = &report->limits;
    const struct call_result *result = &report->result;

    if (result->outcome == OUTCOME_NOT_STARTED)
        say("%s", outcome_why_not_started(run, result).text);
    if (result->outcome == OUTCOME_TIMEOUT)
        say("the run was stopped at its --timeout of %s", format_duration(run->timeout_ms).text);
    if (result->outcome == OUTCOME_MEMORY)
        say("the command ran out of memory: --memory is %s",
            format_size(limits->memory_bytes).text);
    if (result->reached & REACHED_PIDS)
        say("the command reached its --pids of %" PRIu64, limits->pids);
    if (result->reached & REACHED_DISK)
        say("the command filled its --disk of %s, or the host's disk",
            format_size(limits->disk_bytes).text);
    if (result->reached & REACHED_INODES)
        say("the command made all %" PRIu64 " files that its --disk allows", limits_inodes(limits));
    if (report->truncated)
        say("the output was truncated at its --max-output of %s",
            format_size(run->max_output).text);
    if (report->artifacts_lost)
        say("the run's files were lost with its sandbox");
}

static void tell_artifacts(const struct run_options *options, const struct artifacts *artifacts,
                           bool withheld)
{
    size_t count = 0;

    for (size_t i = 0; i < artifacts->count; i++) {
        const struct artifact *item = &artifacts->items[i];
        if ((item->withheld != NULL) != withheld ||
            (item->count <= 1 && ++count > MAX_LINES_OF_FILES))
            continue;
        if (!item->withheld)
            say("saved %s/%s", options->out_dir, item->path);
        else if (item->count > 1)
            say("did not return %" PRIu64 " files, from %s on: %s", item->count, item->path,
                item->withheld->explanation);
        else
            say("did not return %s: %s", item->path, item->withheld->explanation);
    }
    if (count > MAX_LINES_OF_FILES)
        say("and %zu more; --json lists them all", count - MAX_LINES_OF_FILES);
}

static void tell_denials(const struct denials *denials)
{
    for (size_t i = 0; i < MIN(denials->count, MAX_LINES_OF_DENIALS); i++)
        denials_say(&denials->items[i]);
    if (denials->count > MAX_LINES_OF_DENIALS)
        say("and more; --json lists up to %d", DENIALS_MAX);
}

void report_to_person(const struct run_options *options, const struct run_report *report)
{
    if (!report->ran)
        return;
    if (report->had_no_disk)
        say(SANDBOX_NO_DISK);
    if (isatty(STDERR_FILENO))
        tell_artifacts(options, &report->artifacts, false);
    struct artifacts withheld = outcome_list_withheld(report);
    tell_artifacts(options, &withheld, true);
    free(withheld.items);
    tell_denials(&report->denials);
    tell_ending(&options->run, report);
}

int report_as_json(const struct run_options *options, const struct run_report *report,
                   const struct output *output, const struct error *failure, struct error *err)
{
    json_auto_t *object =
        outcome_to_json(&options->run, report, output->kept, options->choice.notice.text, failure);

    if (!object)
        return err_set(err, -ENOMEM, "out of memory; lower --max-output");
    return json_print(object, err);
}

static bool has_losses(const struct artifacts *artifacts)
{
    for (size_t i = 0; i < artifacts->count; i++) {
        if (artifacts->items[i].withheld && artifacts->items[i].withheld->is_loss)
            return true;
    }
    return false;
}

int report_status(const struct run_options *options, const struct run_report *report)
{
    bool has_lost = (report->truncated && !options->chose_max_output) ||
                    has_losses(&report->artifacts) || has_losses(&report->changes);
    int status = run_exit_status(&report->result);

    return status == 0 && has_lost ? EXIT_RESULTS_LOST : status;
}
