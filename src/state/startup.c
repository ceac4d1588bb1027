#include "state/startup.h"

#include "audit/budget.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/log_entries.h"
#include "client/sandbox.h"
#include "client/session_link.h"
#include "state/commands.h"
#include "state/idleness.h"
#include "state/keyrings.h"
#include "state/rotation.h"
#include "state/sandbox_logs.h"
#include "state/saved_state.h"
#include "state/signers.h"
#include "state/storage.h"

/* The spec points into the record. */
static int make_spec(const struct record *record, enum record_event event,
                     struct sandbox_spec *spec, struct error *err)
{
    *spec = (struct sandbox_spec){
        .template = record->template,
        .limits = record->limits,
        .sealed_mounts = json_string_value(record->mounts),
        .policy = record_policy(record),
        .public_only = record->public_only,
        .lifetime = LIFETIME_DETACHED,
        .is_session = true,
        .name = record->session,
        .sudo = true,
        .labels = record->labels,
        .transferred_bytes = (uint64_t)record->transferred_bytes,
        .is_clone = event != ON_RESUME,
    };
    if (record_has_saved(record))
        spec->image = record->image.text;
    if (record->saved.memory) {
        spec->saved = record->saved.folder;
        spec->runtime_copy = record->runtime_copy.text;
    }
    int r = limits_check(&spec->limits, err);
    if (r < 0)
        return r;
    return tier_find_engine(record->engine, &spec->tier, err);
}

static int join_task(struct task *task, const struct record *record, enum record_event event,
                     struct sandbox_spec *spec, struct error *err)
{
    int r = task_open(task, &this_host.home, record->task, NULL, err);
    if (r < 0)
        return r == -ENOENT ? -EPERM : r;
    SET_TEXT(task->log.sandbox, record->id);
    spec->log = &task->log;
    spec->labels |= task->log.chain.labels;
    if (event != ON_START)
        return 0;
    return budget_check_sandbox(task, err);
}

static int charge_task(struct task *task, const struct record *record,
                       const struct sandbox_spec *spec, const struct sandbox *sandbox,
                       struct error *err)
{
    json_t *fields = log_entry_sandbox(spec, sandbox);

    json_object_set_new(fields, "owner", json_string(record->owner));
    json_object_set_new(fields, "metadata", json_incref(record->metadata) ?: json_object());
    json_object_set(fields, "from", record->from);
    return budget_admit_sandbox(task, spec->labels, fields, err);
}

int startup_code_for_client(int code)
{
    switch (code) {
    case -EPERM:
    case -EAGAIN:
    case -ENOSPC:
    case -ERANGE:
        return code;
    case -EBUSY:
    case -ENOMEM:
    case -ESTALE:
        return -EINVAL;
    default:
        return -EIO;
    }
}

static int open_session(struct record *record, enum record_event event, struct error *err)
{
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;
    AUTO_BUFFER struct buffer keyring = {0};
    struct sandbox_spec spec;
    AUTO_LOG(own_log);
    AUTO_TASK(task);

    if (!record->saved.memory)
        record->protocol = PROTOCOL_VERSION;
    if (record_hides_loopback(record) && record->protocol < PROTOCOL_WITH_OUTER_PORTS)
        return err_set(err, -ENOTSUP,
                       "exposeLocalhostPorts cannot be false with memory that an earlier release "
                       "saved; use a snapshot of that sandbox's files alone");
    int r = make_spec(record, event, &spec, err);
    if (r < 0)
        return r;
    r = keyrings_prepare(record, &keyring, err);
    if (r < 0)
        return r;
    spec.keyring = cursor_over(keyring.data, keyring.len);
    if (*record->task) {
        r = join_task(&task, record, event, &spec, err);
        if (r < 0)
            return r;
    } else if (sandbox_logs_provide(record, &spec, event == ON_START, &own_log)) {
        spec.log = &own_log;
    }
    r = sandbox_open(&sandbox, &this_host.home, &spec, err);
    if (r < 0)
        return startup_code_for_client(r);
    if (*record->task && event == ON_START) {
        r = charge_task(&task, record, &spec, &sandbox, err);
        if (r < 0)
            return r;
        sandbox_logs_link(record);
    }
    json_auto_t *masks = spec.log ? commands_masks(record, NULL, NULL) : NULL;
    session_mask(&this_host.home, record->session, masks);
    record->image = sandbox.image;
    record->runtime_copy = sandbox.runtime_copy;
    record->has_no_disk = sandbox.has_no_disk;
    if (!record_has_saved(record) || record->saved.memory)
        return 0;
    return saved_restore_files(record, err);
}

static int fetch_and_open_session(struct record *record, enum record_event event, struct error *err)
{
    int r = saved_fetch(record, err);

    if (r == 0)
        r = open_session(record, event, err);
    saved_remove(record); /* the copy that was fetched */
    return r;
}

static int open_and_store(struct record *record, enum record_event event, struct error *err)
{
    bool keeps_end = record_is_hibernated(record);
    int64_t began_ms = clock_date_ms();
    int r;

    if (*record->saved.archive)
        r = fetch_and_open_session(record, event, err);
    else
        r = open_session(record, event, err);
    if (r < 0)
        return r;
    r = record_apply(record, event, err);
    if (r < 0)
        return r;
    if (!keeps_end)
        record->end_ms += clock_date_ms() - began_ms;
    r = signers_add(record, err);
    if (r < 0)
        return r;
    return storage->put(record, false, err);
}

int startup_run(struct record *record, enum record_event event, struct error *err)
{
    int r = record_check(record, event, err);
    if (r < 0)
        return r;
    if (random_hex(record->session, sizeof(record->session)) < 0)
        return err_sys(err, "draw a random name");
    r = open_and_store(record, event, err);
    if (r < 0) {
        session_end(&this_host.home, record->session);
        return r;
    }
    idleness_note_start(record->id);
    rotation_catch_up(record);
    return 0;
}

void startup_adopt_log(const struct record *record)
{
    struct sandbox_spec spec;
    struct error ignored; /* such a record cannot be started either */
    AUTO_LOG(log);

    if (*record->task)
        sandbox_logs_link(record);
    else if (make_spec(record, ON_RESUME, &spec, &ignored) == 0)
        sandbox_logs_provide(record, &spec, false, &log);
}
