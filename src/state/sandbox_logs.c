#include "state/sandbox_logs.h"

#include "audit/recorder.h"
#include "base/clock.h"
#include "client/log_entries.h"
#include "client/session_link.h"
#include "state/ended.h"
#include "state/ended_logs.h"
#include "state/hold.h"
#include "state/remote_logs.h"
#include "state/storage.h"
#include "state/telemetry.h"
#include "template/store.h"

#define TURN_US 250000
#define SWEEP_EVERY_MS (UINT64_C(5) * 60 * 1000)
#define STORE_SWEEP_EVERY_MS (UINT64_C(3600) * 1000)
#define LEAST_SWEEP_EVERY_MS 1000
#define SEND_AGAIN_MS 5000
#define SWEEPS_PER_BOUND 16 /* so each bound is exceeded by that part at most */

_Static_assert(ID_DIGITS == LOG_SANDBOX_DIGITS && OWNER_MAX < SANDBOX_LOG_OWNER_BYTES,
               "a log must hold a record's names");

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

void sandbox_logs_link(const struct record *record)
{
    struct error err;

    int r = sandbox_log_link(&this_host.home, record->id, record->task, &err);
    if (r < 0 && r != -ENOENT) /* which is a task that has been removed */
        telemetry_trouble(record->id, err.text);
}

int sandbox_logs_take(const struct record *record, struct error *err)
{
    if (!record_is_in_store(record))
        return 0;
    int r = remote_logs_fetch(record->id, err);
    if (r == -ECOMM)
        return r;
    if (r == 0)
        r = sandbox_log_set_ended(&this_host.home, record->id, false, err);
    if (r < 0 && r != -ENOENT) /* which is a sandbox that had no log */
        telemetry_trouble(record->id, err->text);
    return 0;
}

void sandbox_logs_let_go(const struct record *record)
{
    struct error ignored; /* the next sweep finds that the sandbox has gone */

    sandbox_log_set_ended(&this_host.home, record->id, true, &ignored);
}

static bool is_attached(const char *id)
{
    struct sandbox_log_info info;
    struct error ignored;
    AUTO_LOG(log);

    return sandbox_log_open(&log, &this_host.home, id, NULL, &info, &ignored) == 0 &&
           (info.is_mcp || info.is_run);
}

/* The latest is this node's if the sandbox is here or has ended here. */
static int fetch_unless_latest(const char *id, const char *owner, struct error *err)
{
    AUTO_RECORD(record);
    AUTO_HOLD(hold);

    int r = hold_take(&hold, id, err);
    if (r < 0 || record_exists(&hold.record) || is_attached(id))
        return r;
    r = ended_load(id, NULL, &record, err);
    if (r < 0 || record_exists(&record))
        return r;
    r = storage->find_elsewhere(id, &record, err);
    if (r < 0 || (owner && record_exists(&record) && !str_equal(owner, record.owner)))
        return r;
    return remote_logs_fetch(id, err);
}

int sandbox_logs_find(const char *id, const char *owner, struct log *log,
                      struct sandbox_log_info *ret_info, struct error *err)
{
    int r = this_host.cluster && log_is_sandbox_id(id) ? fetch_unless_latest(id, owner, err) : 0;
    if (r < 0)
        return r;
    recorder_flush(id);
    r = sandbox_log_open(log, &this_host.home, id, owner, ret_info, err);
    if (r == -ENOENT && !this_host.keeps_logs)
        return err_set(err, r,
                       "no log of the sandbox '%.60s' was found: the server runs with --no-logs, "
                       "and so keeps only the logs of tasks",
                       id);
    return r;
}

void sandbox_logs_settle(const char *id)
{
    struct error ignored; /* the log is whole without what the keeper has yet to write */
    AUTO_HOLD(hold);

    if (hold_take(&hold, id, &ignored) == 0 && *hold.record.session)
        session_ask(&this_host.home, hold.record.session, SESSION_DENIALS, NULL, NULL, &ignored);
}

/* Nobody who kills a sandbox waits for this. Returns false if the store is out of reach. */
static bool send_ended(void)
{
    char id[ID_DIGITS + 1];
    struct error err;

    while (ended_logs_first_unsent(id)) {
        AUTO_HOLD(hold);
        hold_key(&hold, id);
        int r = remote_logs_send(id, &err);
        if (r < 0)
            telemetry_trouble(id, err.text);
        if (r == -ECOMM)
            return false;
        ended_logs_mark_sent(id);
    }
    return true;
}

void sandbox_logs_finish(void)
{
    send_ended();
}

/* The server stopped, or the disk was full, between the end and its entry. With no note of an end,
 * the sandbox has left for a cluster's store, or else the server stopped during its create. */
static int end_if_gone(const char *id, struct error *err)
{
    AUTO_RECORD(last);
    AUTO_HOLD(hold);

    int r = hold_take(&hold, id, err);
    if (r < 0 || record_exists(&hold.record))
        return r;
    r = ended_load(id, NULL, &last, err);
    if (r < 0)
        return r;
    if (record_exists(&last)) {
        recorder_end(&this_host.home, id, telemetry_describe_end(last.cause, last.ended_ms));
        ended_logs_note(id);
        return 0;
    }
    r = storage->find_elsewhere(id, &last, err);
    if (r == -EXDEV || record_exists(&last))
        return sandbox_log_set_ended(&this_host.home, id, true, err);
    if (r == 0 && this_host.cluster)
        r = remote_logs_fetch(id, err); /* after which it counts as ended, if the store had it */
    if (r == 0)
        recorder_end(&this_host.home, id,
                     telemetry_describe_failure("the server stopped before it had stored it"));
    return r;
}

static int sweep(struct error *err)
{
    AUTO(sandbox_log_list_done) struct sandbox_log_list live = {0};
    struct error ignored; /* the next sweep tries again */

    int r = sandbox_log_list(&this_host.home, &(struct sandbox_log_filter){.only_live = true},
                             &live, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < live.count; i++) {
        const struct sandbox_log_info *info = &live.items[i];
        if (!info->is_mcp && !info->is_run && !hold_is_taken(info->id))
            end_if_gone(info->id, &ignored);
    }
    return log_sweep(&this_host.home, err);
}

void *sandbox_logs_keep_up(void *argument)
{
    const struct log_bounds *bounds = argument;
    uint64_t part_ms = MAX(bounds->age_ms / SWEEPS_PER_BOUND, LEAST_SWEEP_EVERY_MS);
    uint64_t sweep_ms = 0, store_sweep_ms = 0, send_ms = 0;
    struct error err;

    for (;; usleep(TURN_US)) {
        uint64_t now = clock_ms();
        if (now >= send_ms && !send_ended())
            send_ms = clock_ms() + SEND_AGAIN_MS;
        if (ended_logs_exceed(bounds->total_bytes / SWEEPS_PER_BOUND))
            sweep_ms = store_sweep_ms = 0;
        if (now >= sweep_ms) {
            if (sweep(&err) < 0)
                telemetry_trouble(NULL, err.text);
            sweep_ms = clock_ms() + MIN(part_ms, SWEEP_EVERY_MS);
        }
        if (!this_host.cluster || now < store_sweep_ms)
            continue;
        if (remote_logs_sweep(bounds, &err) < 0)
            telemetry_trouble(NULL, err.text);
        store_sweep_ms = clock_ms() + MIN(part_ms, STORE_SWEEP_EVERY_MS);
    }
    return NULL;
}
