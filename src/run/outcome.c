#include "run/outcome.h"

#include "base/json.h"

#define OWN_ERROR_STATUS 125 /* the command line exits with it too */

struct error outcome_why_not_started(const struct run *run, const struct call_result *result)
{
    struct error why;

    snprintf(why.text, sizeof(why.text), "cannot run %.500s in the template '%s': %s",
             run->request.argv[0], run->sandbox.template,
             result->value == ENOENT ? "not found" : strerror((int)result->value));
    return why;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const struct artifact *)a)->path, ((const struct artifact *)b)->path);
}

struct artifacts outcome_list_withheld(const struct run_report *report)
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

json_t *outcome_describe_artifact(const struct artifact *item)
{
    json_auto_t *entry = json_object();

    if (json_set_bytes(entry, "path", item->path, strlen(item->path)) < 0)
        return NULL;
    json_t *rest = item->withheld ? json_pack("{s:s, s:I}", "reason", item->withheld->reason,
                                              "count", (json_int_t)item->count)
                                  : json_pack("{s:I, s:s}", "size", (json_int_t)item->size,
                                              "sha256", item->sha256.text);
    return json_object_update_new(entry, rest) < 0 ? NULL : json_incref(entry);
}

static json_t *list_artifacts(const struct artifacts *artifacts, bool withheld)
{
    json_auto_t *list = json_array();

    for (size_t i = 0; i < artifacts->count; i++) {
        const struct artifact *item = &artifacts->items[i];
        if ((item->withheld != NULL) == withheld &&
            json_array_append_new(list, outcome_describe_artifact(item)) < 0)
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
                        const struct buffer *kept)
{
    int r = 0;

    r |= json_object_set_new(object, "ended_by", json_string(run_ending(&report->result)));
    if (kept)
        r |= json_set_bytes(object, "stdout", kept[LANE_OUT].data, kept[LANE_OUT].len);
    if (report->result.outcome == OUTCOME_NOT_STARTED) { /* where a shell would have said it */
        struct error why = outcome_why_not_started(run, &report->result);
        r |= json_set_bytes(object, "stderr", why.text, strlen(why.text));
    } else if (kept) {
        r |= json_set_bytes(object, "stderr", kept[LANE_ERR].data, kept[LANE_ERR].len);
    }
    r |= json_object_set_new(object, "truncated", json_boolean(report->truncated));
    r |= json_object_set_new(object, "limits_reached", list_limits(report));
    if (kept)
        r |= json_object_set_new(object, "artifacts", list_artifacts(&report->artifacts, false));
    struct artifacts withheld = outcome_list_withheld(report);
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

json_t *outcome_to_json(const struct run *run, const struct run_report *report,
                        const struct buffer *kept, const char *notice, const struct error *failure)
{
    int status = failure ? OWN_ERROR_STATUS : run_exit_status(&report->result);
    json_auto_t *object = json_pack("{s:i}", "exit_code", status);
    AUTO_BUFFER struct buffer notices = {0};
    int r = 0;

    buffer_printf(&notices, "%s", notice);
    if (report->had_no_disk)
        buffer_printf(&notices, "%s" SANDBOX_NO_DISK, notices.len ? "; " : "");
    if (notices.len)
        r |= json_set_bytes(object, "notice", notices.data, notices.len);
    if (failure)
        r |= json_set_bytes(object, "error", failure->text, strlen(failure->text));
    if (report->ran)
        r |= describe_run(object, run, report, kept);
    return r < 0 ? NULL : json_incref(object);
}
