#include "state/lifecycle.h"

#include "audit/task.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/session_link.h"
#include "state/admission.h"
#include "state/commands.h"
#include "state/ended.h"
#include "state/sandbox_logs.h"
#include "state/saved_state.h"
#include "state/startup.h"
#include "state/storage.h"
#include "state/telemetry.h"

static int ask(const struct record *record, enum session_request request, struct error *err)
{
    return session_ask(&this_host.home, record->session, request, NULL, NULL, err);
}

static void end_session(const struct record *record)
{
    if (*record->session)
        session_end(&this_host.home, record->session);
}

static void replace(struct hold *hold, const struct record *record, enum event event)
{
    record_replace(&hold->record, record);
    telemetry_event(event, record, NULL);
}

static json_t *origin_of(const struct record *snapshot)
{
    return json_pack("{s:s, s:s*}", "sandbox", snapshot->id, "snapshot",
                     *snapshot->name ? snapshot->name : NULL);
}

int lifecycle_copy_snapshot(const struct record *snapshot, struct record *record, struct error *err)
{
    record_replace(record, snapshot);
    record_set_json(&record->from, origin_of(snapshot));
    record->transferred_bytes = 0;
    return record_apply(record, ON_COPY, err);
}

int lifecycle_draw_id(struct record *record, struct error *err)
{
    if (random_hex(record->id, sizeof(record->id)) < 0)
        return err_sys(err, "draw an id");
    /* A gateway asks first the node whose name begins as the id does. */
    memcpy(record->id, this_host.node, MIN(strlen(this_host.node), NODE_PREFIX_DIGITS));
    return 0;
}

static int draw_identity(struct record *record, bool has_private_ports, struct error *err)
{
    int r = lifecycle_draw_id(record, err);
    if (r < 0)
        return r;
    if (random_hex(record->token, sizeof(record->token)) < 0)
        return err_sys(err, "draw an access token");
    if (has_private_ports && random_hex(record->traffic_token, sizeof(record->traffic_token)) < 0)
        return err_sys(err, "draw a traffic token");
    return 0;
}

int lifecycle_create(struct record *record, bool has_private_ports, struct error *err)
{
    AUTO_PLACE(place);
    AUTO_HOLD(hold);

    record->started_ms = clock_date_ms();
    int r = draw_identity(record, has_private_ports, err);
    if (r < 0)
        return r;
    hold_key(&hold, record->id);
    r = admission_enter(&place, record->owner, err);
    if (r < 0)
        return r;
    r = startup_run(record, ON_START, err);
    if (r < 0) {
        telemetry_log_failed_create(record, err->text);
        return r;
    }
    telemetry_event(EVENT_CREATED, record, NULL);
    return 0;
}

int lifecycle_discard(const struct record *record, struct error *err)
{
    int r = storage->remove(record, err);

    if (r < 0 && r != -ENOSPC)
        return r;
    end_session(record);
    saved_remove(record);
    if (r == 0)
        return 0;
    return storage->remove(record, err); /* the disk was full, and now has room for the change */
}

int lifecycle_end(const struct record *record, enum ending cause, struct error *err)
{
    int r = record_check(record, ON_END, err);
    if (r < 0)
        return r;
    r = sandbox_logs_take(record, err);
    if (r < 0)
        return r;
    int64_t date_ms = clock_date_ms();
    ended_add(record, cause, date_ms);
    r = lifecycle_discard(record, err);
    if (r < 0) {
        ended_remove(record->id);
        if (record_is_in_store(record))
            sandbox_logs_let_go(record);
        return r;
    }
    commands_cut(record, "end");
    telemetry_end(record, cause, date_ms);
    return 0;
}

bool lifecycle_saves_memory(const struct record *record)
{
    const struct tier *tier = NULL;
    struct error ignored;

    return tier_find_engine(record->engine, &tier, &ignored) == 0 && tier->save;
}

void lifecycle_reconcile(const struct record *record)
{
    struct error err;

    if (!*record->session)
        return;
    int r = ask(record, record_is_running(record) ? SESSION_RESUME : SESSION_FREEZE, &err);
    if (r < 0 && r != -EBUSY && r != -ESRCH) /* frozen already, or gone */
        telemetry_trouble(record->id, err.text);
}

/* Before its session ends, and another takes its place. */
static void note_transfer(struct record *record)
{
    struct error ignored; /* a keeper of an earlier release does not say */
    uint64_t bytes = 0;

    if (*record->session &&
        session_get_transfer(&this_host.home, record->session, &bytes, &ignored) == 0)
        record->transferred_bytes = (int64_t)MIN(bytes, (uint64_t)RECORD_NUMBER_MAX);
}

static int store_as_paused(struct record *paused, enum record_event event, struct error *err)
{
    int r = record_apply(paused, event, err);
    if (r < 0)
        return r;
    if (record_is_drained(paused))
        paused->drained_end_ms = paused->end_ms;
    paused->paused_ms = paused->end_ms = clock_date_ms();
    return storage->put(paused, true, err);
}

/* `event` is ON_FREEZE, ON_SAVE or ON_DRAIN. */
static int pause_on_this_host(struct hold *hold, enum record_event event, bool memory,
                              struct error *err)
{
    AUTO(record_done) struct record paused = record_copy(&hold->record);
    int r;

    if (event == ON_FREEZE)
        r = ask(&paused, SESSION_FREEZE, err);
    else
        r = saved_create(&paused, memory, SNAPSHOT_DURABLE | SNAPSHOT_AND_PARK, err);
    if (r < 0)
        return r;
    note_transfer(&paused);
    r = store_as_paused(&paused, event, err);
    if (r < 0) {
        lifecycle_reconcile(&hold->record);
        saved_remove(&paused);
        return r;
    }
    if (event != ON_FREEZE)
        end_session(&hold->record);
    if (memory)
        commands_suspend(&hold->record);
    else
        commands_cut(&hold->record, "pause");
    replace(hold, &paused, EVENT_PAUSED);
    return 0;
}

/* It is saved already, so only its record changes. `event` is ON_SAVE or ON_DRAIN. */
static int pause_hibernated(struct hold *hold, enum record_event event, struct error *err)
{
    AUTO(record_done) struct record paused = record_copy(&hold->record);

    int r = store_as_paused(&paused, event, err);
    if (r < 0)
        return r;
    commands_suspend(&hold->record);
    replace(hold, &paused, EVENT_PAUSED);
    return 0;
}

static int wake_hibernated(struct hold *hold, struct error *err)
{
    AUTO(record_done) struct record woken = record_copy(&hold->record);
    AUTO_PLACE(place);

    int r = admission_enter_to_wake(&place, err);
    if (r < 0)
        return r;
    r = startup_run(&woken, ON_RESUME, err);
    if (r < 0)
        return err_wrap(err, r, "wake the sandbox, which stays hibernated");
    saved_remove(&hold->record);
    replace(hold, &woken, EVENT_WOKEN);
    return 0;
}

int lifecycle_move_to_store(struct hold *hold, struct error *err)
{
    if (!storage->wants(&hold->record))
        return 0;
    int r = storage->hand_over(&hold->record, err);
    if (r < 0)
        return err_wrap(err, -ECOMM, "the sandbox is paused, but as yet only on its node");
    return 0;
}

int lifecycle_pause(struct hold *hold, bool memory, struct error *err)
{
    bool freezes = memory && !lifecycle_saves_memory(&hold->record);
    enum record_event event = freezes ? ON_FREEZE : ON_SAVE;

    int r = record_check(&hold->record, event, err);
    if (r < 0)
        return r;
    r = admission_check_saved(hold->record.owner, err);
    if (r < 0)
        return r;
    r = memory ? 0 : lifecycle_wake(hold, err); /* only the guest can list its files */
    if (r < 0)
        return r;
    if (record_is_hibernated(&hold->record))
        r = pause_hibernated(hold, event, err);
    else
        r = pause_on_this_host(hold, event, memory, err);
    if (r < 0)
        return r;
    return lifecycle_move_to_store(hold, err);
}

/* Its memory if that can be saved, and otherwise its files. */
static int save_for_drain(struct hold *hold, struct error *err)
{
    int r = ask(&hold->record, SESSION_RESUME, err); /* it may be frozen */
    if (r < 0)
        return r;
    if (lifecycle_saves_memory(&hold->record)) {
        r = pause_on_this_host(hold, ON_DRAIN, true, err);
        if (r != -ENOTSUP)
            return r;
    }
    return pause_on_this_host(hold, ON_DRAIN, false, err);
}

int lifecycle_evacuate(struct hold *hold, struct error *err)
{
    /* On a server that stands alone, it is safe as it is. */
    if (record_is_hibernated(&hold->record) && storage->is_shared) {
        int r = pause_hibernated(hold, ON_DRAIN, err);
        if (r < 0)
            return r;
    }
    if (*hold->record.session) {
        int r = save_for_drain(hold, err);
        if (r < 0) {
            lifecycle_reconcile(&hold->record);
            return r;
        }
    }
    return lifecycle_move_to_store(hold, err);
}

/* The store says that it is ours before it starts, and that it has started before anybody is told.
 */
static int start_from_store(struct record *stored, struct record *resumed, struct error *err)
{
    struct error ignored; /* the node's chores finish it */

    int r = storage->claim(stored, err);
    if (r < 0)
        return r;
    resumed->is_unsettled = true;
    r = sandbox_logs_take(stored, err);
    if (r == 0)
        r = startup_run(resumed, ON_RESUME, err);
    if (r < 0) {
        sandbox_logs_let_go(stored);
        storage->put(stored, true, &ignored);
        return r;
    }
    r = storage->confirm(stored, err);
    resumed->is_unsettled = false;
    if (r < 0) {
        lifecycle_discard(resumed, &ignored);
        sandbox_logs_let_go(stored);
        return r;
    }
    return storage->put(resumed, false, err);
}

static int thaw(struct record *resumed, struct error *err)
{
    int r = ask(resumed, SESSION_RESUME, err);
    if (r < 0)
        return r;
    r = record_apply(resumed, ON_RESUME, err);
    if (r < 0)
        return r;
    return storage->put(resumed, false, err);
}

/* `resumed` is a copy of the held record, with its new dates. */
static int resume(struct hold *hold, struct record *resumed, struct error *err)
{
    AUTO_PLACE(place);

    int r = record_check(resumed, ON_RESUME, err);
    if (r < 0)
        return r;
    r = admission_enter(&place, resumed->owner, err);
    if (r < 0) /* if this node is stopping, another may have room */
        return storage->is_shared && this_host.is_draining ? -EXDEV : r;
    if (resumed->state == RECORD_FROZEN)
        r = thaw(resumed, err);
    else if (record_is_in_store(resumed))
        r = start_from_store(&hold->record, resumed, err);
    else
        r = startup_run(resumed, ON_RESUME, err);
    if (r < 0) {
        lifecycle_reconcile(&hold->record);
        return r;
    }
    saved_remove(&hold->record);
    replace(hold, resumed, EVENT_RESUMED);
    commands_recover(resumed);
    return 0;
}

int lifecycle_resume(struct hold *hold, int64_t timeout_ms, struct error *err)
{
    AUTO(record_done) struct record resumed = record_copy(&hold->record);

    resumed.started_ms = clock_date_ms();
    resumed.end_ms = resumed.started_ms + timeout_ms;
    return resume(hold, &resumed, err);
}

int lifecycle_resume_on_use(struct hold *hold, struct error *err)
{
    bool has_memory = hold->record.state == RECORD_FROZEN || hold->record.saved.memory;

    return hold->record.auto_resume && has_memory ? lifecycle_resume(hold, DEFAULT_TIMEOUT_MS, err)
                                                  : 0;
}

int lifecycle_wake(struct hold *hold, struct error *err)
{
    if (record_is_hibernated(&hold->record))
        return wake_hibernated(hold, err);
    if (!record_is_drained(&hold->record))
        return 0;
    AUTO(record_done) struct record resumed = record_copy(&hold->record);
    resumed.end_ms = resumed.drained_end_ms;
    return resume(hold, &resumed, err);
}

int lifecycle_look_up(struct hold *hold, const char *id, struct error *err)
{
    int r = hold_take(hold, id, err);

    if (r < 0 || record_exists(&hold->record))
        return r;
    return storage->find_elsewhere(id, &hold->record, err);
}

int lifecycle_find(struct hold *hold, const char *id, struct error *err)
{
    int r = lifecycle_look_up(hold, id, err);

    if (r < 0)
        return r;
    return lifecycle_wake(hold, err);
}

int lifecycle_capture(const struct record *record, bool memory, bool durably,
                      struct record *snapshot, struct error *err)
{
    int r = record_check(record, ON_CAPTURE, err);
    if (r < 0)
        return r;
    record_replace(snapshot, record);
    r = saved_create(snapshot, memory, durably ? SNAPSHOT_DURABLE : SNAPSHOT_FOR_FORKS, err);
    if (r < 0)
        return r;
    return record_apply(snapshot, ON_CAPTURE, err);
}

/* Otherwise the snapshot's data would get the reach of another grant. */
static int check_same_task(const struct record *record, const struct record *snapshot,
                           struct error *err)
{
    AUTO_TASK(task);

    if (!*snapshot->task)
        return 0;
    int r = task_open(&task, &this_host.home, record->task, NULL, err);
    if (r < 0 || !task_is_within(&task, record->task, snapshot->task))
        return err_set(err, -EPERM,
                       "the snapshot belongs to the task %s, and this sandbox does not",
                       snapshot->task);
    return 0;
}

static void take_machine(struct record *record, const struct record *snapshot)
{
    record_set_json(&record->from, origin_of(snapshot));
    SET_TEXT(record->template, snapshot->template);
    SET_TEXT(record->engine, snapshot->engine);
    record->image = snapshot->image;
    record->runtime_copy = snapshot->runtime_copy;
    record->protocol = snapshot->protocol;
    record->limits = snapshot->limits;
    record->saved = snapshot->saved;
    record->labels = snapshot->labels;
    record_set_json(&record->mounts, json_incref(snapshot->mounts));
}

/* It gets as long as it had, and the variables that it had when the snapshot was taken. */
static void prepare_to_revive(struct record *record, const struct record *snapshot)
{
    int64_t had_ms = record->end_ms - record->started_ms;

    record_set_json(&record->env, json_incref(snapshot->env));
    record->started_ms = clock_date_ms();
    record->end_ms = record->started_ms + MAX(had_ms, DEFAULT_TIMEOUT_MS);
}

int lifecycle_roll_back(struct hold *hold, const struct record *snapshot, struct error *err)
{
    AUTO(record_done) struct record earlier = record_copy(&hold->record);
    bool has_ended = earlier.state == RECORD_ENDED;
    AUTO_PLACE(place);

    int r = record_check(&earlier, ON_ROLL_BACK, err);
    if (r < 0)
        return r;
    r = check_same_task(&earlier, snapshot, err);
    if (r < 0)
        return r;
    take_machine(&earlier, snapshot);
    note_transfer(&earlier);
    if (has_ended) {
        prepare_to_revive(&earlier, snapshot);
        r = admission_enter(&place, earlier.owner, err);
        if (r < 0)
            return r;
    }
    r = startup_run(&earlier, ON_ROLL_BACK, err);
    if (r < 0) {
        if (has_ended) /* its log has its end already */
            sandbox_logs_let_go(&earlier);
        return r;
    }
    if (has_ended)
        ended_remove(earlier.id);
    end_session(&hold->record);
    commands_cut(&hold->record, "rollback");
    replace(hold, &earlier, EVENT_ROLLED_BACK);
    return 0;
}
