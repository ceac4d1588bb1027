#include "state/sandbox_logs.h"

#include "audit/recorder.h"
#include "base/clock.h"
#include "client/log_entries.h"
#include "state/ended.h"
#include "state/hold.h"
#include "state/startup.h"
#include "state/storage.h"
#include "state/telemetry.h"
#include "template/store.h"

#define TURN_US 250000
#define SWEEP_EVERY_MS (UINT64_C(5) * 60 * 1000)
#define SWEEPS_PER_BOUND 16        /* so each bound is exceeded by that part at most */
#define LEAST_LOG_BYTES (32 * KIB) /* with which any log counts towards the next sweep */

_Static_assert(ID_DIGITS == LOG_SANDBOX_DIGITS && OWNER_MAX < SANDBOX_LOG_OWNER_BYTES,
               "a log must hold a record's names");

static _Atomic uint64_t unswept_bytes;

/* The log must be there before the sandbox is, so this says what it is about to run on. */
static int begin(const struct record *record, const struct sandbox_spec *spec, bool is_new,
                 struct error *err)
{
    struct sandbox planned = {.image = record->image, .limits = record->limits};
    struct sandbox_log_info info = {0};

    SET_TEXT(info.id, record->id);
    SET_TEXT(info.owner, record->owner);
    if (!*planned.image.text) /* if this fails, so will the start */
        template_resolve(&this_host.home, record->template, &planned.image, err);
    json_t *fields = log_entry_sandbox(spec, &planned);
    json_object_set_new(fields, "metadata", json_incref(record->metadata) ?: json_object());
    json_object_set(fields, "from", record->from);
    if (!is_new)
        json_object_set(fields, "late", json_true());
    return recorder_begin(&this_host.home, &info, record->labels, fields, err);
}

static int provide(const struct record *record, const struct sandbox_spec *spec, bool is_new,
                   struct log *log, struct error *err)
{
    struct sandbox_log_info info;

    int r = is_new ? -ENOENT : sandbox_log_open(log, &this_host.home, record->id, NULL, &info, err);
    if (r == 0 && info.has_ended)
        return sandbox_log_set_ended(&this_host.home, record->id, false, err);
    if (r != -ENOENT)
        return r;
    r = begin(record, spec, is_new, err);
    if (r < 0)
        return r;
    return sandbox_log_open(log, &this_host.home, record->id, NULL, NULL, err);
}

bool sandbox_logs_provide(const struct record *record, const struct sandbox_spec *spec, bool is_new,
                          struct log *log)
{
    struct error err;

    if (!this_host.keeps_logs)
        return false;
    int r = provide(record, spec, is_new, log, &err);
    if (r < 0)
        telemetry_trouble(record->id, err.text);
    return r == 0;
}

void sandbox_logs_adopt(const struct record *record)
{
    struct sandbox_spec spec;
    struct error err;
    AUTO_LOG(log);

    if (*record->task) {
        int r = sandbox_log_link(&this_host.home, record->id, record->task, &err);
        if (r < 0 && r != -ENOENT) /* which is a task that has been removed */
            telemetry_trouble(record->id, err.text);
    } else if (startup_make_spec(record, ON_RESUME, &spec, &err) == 0) {
        sandbox_logs_provide(record, &spec, false, &log);
    }
}

int sandbox_logs_find(const char *id, const char *owner, struct log *log,
                      struct sandbox_log_info *ret_info, struct error *err)
{
    recorder_flush(id);
    int r = sandbox_log_open(log, &this_host.home, id, owner, ret_info, err);
    return r;
}

void sandbox_logs_note_end(const char *id)
{
    struct sandbox_log_info info = {0};
    struct error ignored;
    AUTO_LOG(log);

    sandbox_log_open(&log, &this_host.home, id, NULL, &info, &ignored);
    unswept_bytes += MAX(info.size, LEAST_LOG_BYTES);
}

/* The server stopped, or the disk was full, between the end and its entry. With no note of an end,
 * it stopped during the create. */
static void end_if_gone(const char *id)
{
    struct error ignored; /* the next sweep tries again */
    AUTO_RECORD(last);
    AUTO_HOLD(hold);

    if (hold_take(&hold, id, &ignored) < 0 || record_exists(&hold.record) ||
        ended_load(id, NULL, &last, &ignored) < 0)
        return;
    json_t *fields = record_exists(&last)
                         ? telemetry_describe_end(last.cause, last.ended_ms)
                         : telemetry_describe_failure("the server stopped while it created it");
    recorder_end(&this_host.home, id, fields);
}

static int sweep(struct error *err)
{
    AUTO(sandbox_log_list_done) struct sandbox_log_list live = {0};

    int r = sandbox_log_list(&this_host.home, &(struct sandbox_log_filter){.only_live = true},
                             &live, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < live.count; i++) {
        const struct sandbox_log_info *info = &live.items[i];
        if (!info->is_mcp && !info->is_run && !hold_is_taken(info->id))
            end_if_gone(info->id);
    }
    return log_sweep(&this_host.home, err);
}

void *sandbox_logs_keep_up(void *argument)
{
    const struct log_bounds *bounds = argument;
    uint64_t next_ms = 0;
    struct error err;

    for (;; usleep(TURN_US)) {
        if (clock_ms() < next_ms && unswept_bytes <= bounds->total_bytes / SWEEPS_PER_BOUND)
            continue;
        unswept_bytes = 0;
        if (sweep(&err) < 0)
            telemetry_trouble(NULL, err.text);
        next_ms = clock_ms() + MIN(bounds->age_ms / SWEEPS_PER_BOUND, SWEEP_EVERY_MS);
    }
    return NULL;
}
