#include "cli/report.h"

#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"

#include <inttypes.h>

#define MAX_LINES_OF_FILES 20
#define MAX_LINES_OF_DENIALS 10

static struct error why_not_started(const struct run *run, const struct call_result *result)
{
    struct error why;

    snprintf(why.text, sizeof(why.text), "cannot run %.500s in the template '%s': %s",
             run->request.argv[0], run->sandbox.template,
             result->value == ENOENT ? "not found" : strerror((int)result->value));
    return why;
}

static void tell_ending(const struct run *run, const struct run_report *report)
{
    const struct limits *limits = &report->limits;
    const struct call_result *result = &report->result;

    if (result->outcome == OUTCOME_NOT_STARTED)
        say("%s", why_not_started(run, result).text);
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

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct artifact *)a)->path, ((const struct artifact *)b)->path);
}

/* The patch's list and the folder's each have entries that the other lacks, and one that is in both
 * is given once. The result's items point into the report, and the caller frees only the array. */
static struct artifacts list_withheld(const struct run_report *report)
{
    const struct artifacts *lists[] = {&report->changes, &report->artifacts};
    struct artifacts all = {calloc(lists[0]->count + lists[1]->count + 1, sizeof(*all.items)), 0,
                            0};
    size_t sorted = 0;

    for (size_t i = 0; all.items && i < ARRAY_LEN(lists); i++) {
        for (size_t j = 0; j < lists[i]->count; j++) {
            const struct artifact *item = &lists[i]->items[j];
            if (item->withheld && !bsearch(item, all.items, sorted, sizeof(*item), by_path))
                all.items[all.count++] = *item;
        }
        if (i == 0) {
            sorted = all.count;
            qsort(all.items, sorted, sizeof(*all.items), by_path);
        }
    }
    return all;
}

void report_to_person(const struct run_options *options, const struct run_report *report)
{
    if (!report->ran)
        return;
    if (report->had_no_disk)
        say(SANDBOX_NO_DISK);
    if (isatty(STDERR_FILENO))
        tell_artifacts(options, &report->artifacts, false);
    struct artifacts withheld = list_withheld(report);
    tell_artifacts(options, &withheld, true);
    free(withheld.items);
    tell_denials(&report->denials);
    tell_ending(&options->run, report);
}

static json_t *list_artifacts(const struct artifacts *artifacts, bool withheld)
{
    json_auto_t *list = json_array();

    for (size_t i = 0; i < artifacts->count; i++) {
        const struct artifact *item = &artifacts->items[i];
        if ((item->withheld != NULL) != withheld)
            continue;
        json_auto_t *entry = json_object();
        if (json_set_bytes(entry, "path", item->path, strlen(item->path)) < 0 ||
            json_object_update_new(
                entry, item->withheld ? json_pack("{s:s, s:I}", "reason", item->withheld->reason,
                                                  "count", (json_int_t)item->count)
                                      : json_pack("{s:I, s:s}", "size", (json_int_t)item->size,
                                                  "sha256", item->sha256.text)) < 0 ||
            json_array_append(list, entry) < 0)
            return NULL;
    }
    return json_incref(list);
}

static json_t *list_limits(const struct run_report *report)
{
    const struct call_result *result = &report->result;
    const struct {
        const char *name;
        bool reached;
    } limits[] = {
        {"timeout", result->outcome == OUTCOME_TIMEOUT},
        {"memory", result->outcome == OUTCOME_MEMORY},
        {"pids", result->reached & REACHED_PIDS},
        {"disk", result->reached & REACHED_DISK},
        {"inodes", result->reached & REACHED_INODES},
        {"output", report->truncated},
    };
    json_t *list = json_array();

    for (size_t i = 0; i < ARRAY_LEN(limits); i++) {
        if (limits[i].reached)
            json_array_append_new(list, json_string(limits[i].name));
    }
    return list;
}

static json_t *list_timings(const struct run_report *report)
{
    static const char *const names[PHASE_COUNT] = {"start", "inputs", "exec", "artifacts",
                                                   "teardown"};
    json_t *timings = json_object();
    uint64_t total = 0;

    for (size_t i = 0; i < PHASE_COUNT; i++) {
        json_object_set_new(timings, names[i], json_real((double)report->phase_us[i] / 1000));
        total += report->phase_us[i];
    }
    json_object_set_new(timings, "total", json_real((double)total / 1000));
    return timings;
}

static int describe_run(json_t *object, const struct run *run, const struct run_report *report,
                        const struct output *output)
{
    const struct buffer *out = &output->kept[LANE_OUT], *error = &output->kept[LANE_ERR];
    int r = 0;

    r |= json_object_set_new(object, "ended_by", json_string(run_ending(&report->result)));
    r |= json_set_bytes(object, "stdout", out->data, out->len);
    if (report->result.outcome == OUTCOME_NOT_STARTED) { /* where a shell would have said it */
        struct error why = why_not_started(run, &report->result);
        r |= json_set_bytes(object, "stderr", why.text, strlen(why.text));
    } else {
        r |= json_set_bytes(object, "stderr", error->data, error->len);
    }
    r |= json_object_set_new(object, "truncated", json_boolean(report->truncated));
    r |= json_object_set_new(object, "limits_reached", list_limits(report));
    r |= json_object_set_new(object, "artifacts", list_artifacts(&report->artifacts, false));
    struct artifacts withheld = list_withheld(report);
    r |= json_object_set_new(object, "withheld",
                             withheld.items ? list_artifacts(&withheld, true) : NULL);
    free(withheld.items);
    r |= json_object_set_new(object, "artifacts_lost", json_boolean(report->artifacts_lost));
    r |= json_object_set_new(object, "isolation", json_string(run->sandbox.tier->name));
    r |= json_object_set_new(object, "engine", json_string(run->sandbox.tier->engine));
    r |= json_object_set_new(object, "started_from", json_string(report->started_from));
    r |= json_object_set_new(object, "denied", denials_to_json(&report->denials));
    if (report->denials.dropped > 0)
        r |= json_object_set_new(object, "denied_unlisted",
                                 json_integer((json_int_t)report->denials.dropped));
    r |= json_object_set_new(object, "labels", labels_to_json(report->labels));
    r |= json_object_set_new(object, "timings_ms", list_timings(report));
    return r;
}

int report_as_json(const struct run_options *options, const struct run_report *report,
                   const struct output *output, const struct error *failure, struct error *err)
{
    int status = failure ? EXIT_OWN_ERROR : run_exit_status(&report->result);
    json_auto_t *object = json_pack("{s:i}", "exit_code", status);
    AUTO_BUFFER struct buffer notice = {0};

    buffer_printf(&notice, "%s", options->choice.notice.text);
    if (report->had_no_disk)
        buffer_printf(&notice, "%s" SANDBOX_NO_DISK, notice.len ? "; " : "");
    if ((notice.len && json_set_bytes(object, "notice", notice.data, notice.len) < 0) ||
        (failure && json_set_bytes(object, "error", failure->text, strlen(failure->text)) < 0) ||
        (report->ran && describe_run(object, &options->run, report, output) < 0))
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
