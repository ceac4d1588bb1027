#include "state/lifecycle.h"

#include "state/admission.h"
#include "state/ended.h"
#include "api/log_tasks.h"
#include "state/network_change.h"
#include "api/ports.h"
#include "state/remote_records.h"
#include "state/saved_state.h"
#include "api/settings.h"
#include "api/signed_urls.h"
#include "state/telemetry.h"
#include "audit/budget.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/log_entries.h"
#include "client/sandbox.h"
#include "client/session_link.h"

static int set_random(json_t *record, const char *key, size_t digits, struct error *err)
{
    char text[TOKEN_DIGITS + 1];

    if (random_hex(text, digits + 1) < 0 || json_object_set_new(record, key, json_string(text)) < 0)
        return err_sys(err, "draw a random name");
    return 0;
}

static int ask(const json_t *record, enum session_request request, struct error *err)
{
    return session_ask(&api.home, record_text(record, "live"), request, NULL, NULL, err);
}

static void end_session(const json_t *record)
{
    if (*record_text(record, "live"))
        session_end(&api.home, record_text(record, "live"));
}

enum beginning {
    BEGINS_NEW,
    BEGINS_RESUMED,
    BEGINS_ROLLED_BACK,
};

static int join_task(struct task *task, const json_t *record, enum beginning how,
                     struct sandbox_spec *spec, struct error *err)
{
    int r = task_open(task, &api.home, record_text(record, "task"), NULL, err);

    snprintf(task->log.sandbox, sizeof(task->log.sandbox), "%s", record_text(record, "id"));
    spec->log = &task->log;
    spec->labels |= task->log.chain.labels;
    return r == -ENOENT ? -EPERM : r ?: how == BEGINS_NEW ? budget_check_sandbox(task, err) : 0;
}

static int admit(struct task *task, const json_t *record, const struct sandbox_spec *spec,
                 const struct sandbox *sandbox, struct error *err)
{
    json_t *fields = log_entry_sandbox(spec, sandbox);

    json_object_set(fields, "from", json_object_get(record, "from"));
    return budget_admit_sandbox(task, spec->labels, fields, err);
}

static int open_session(json_t *record, enum beginning how, struct error *err)
{
    const json_t *limits = json_object_get(record, "limits"),
                 *saved = json_object_get(record, "saved");
    bool has_memory = record_flag(saved, "memory");
    AUTO(sandbox_close) struct sandbox sandbox = SANDBOX_NONE;
    AUTO_TASK(task);
    struct sandbox_spec spec = {
        .template = record_text(record, "template"),
        .limits = limits_from_json(limits, true),
        .image = saved ? record_text(record, "image") : NULL,
        .saved = has_memory ? record_text(saved, "folder") : NULL,
        .runtime_copy = has_memory ? record_text(record, "kit") : NULL,
        .policy = record_text(record, "policy"),
        .public_only = record_flag(record, "public_only"),
        .lifetime = LIFETIME_DETACHED,
        .is_session = true,
        .name = record_text(record, "live"),
        .sudo = true,
        .labels = labels_stored(json_object_get(record, "labels")),
        .is_clone = how != BEGINS_RESUMED,
    };

    if (!has_memory)
        json_object_set_new(record, "protocol", json_integer(PROTOCOL_VERSION));
    if (ports_hide_loopback(record) && json_get_int(record, "protocol") < PROTOCOL_WITH_OUTER_PORTS)
        return err_set(err, -ENOTSUP,
                       "exposeLocalhostPorts cannot be false with memory that an earlier release "
                       "saved; use a snapshot of that sandbox's files alone");
    int r = limits_check(&spec.limits, err)
                ?: tier_find_engine(record_text(record, "engine"), &spec.tier, err);
    if (r == 0 && *record_text(record, "task"))
        r = join_task(&task, record, how, &spec, err);
    if (r < 0)
        return r;
    r = sandbox_open(&sandbox, &api.home, &spec, err);
    if (r < 0) /* only about these can the client do something */
        return r == -EPERM || r == -EAGAIN || r == -ENOSPC || r == -ERANGE ? r
               : r == -EBUSY || r == -ENOMEM                               ? -EINVAL
                                                                           : -EIO;
    if (spec.log && how == BEGINS_NEW && (r = admit(&task, record, &spec, &sandbox, err)) < 0)
        return r;
    json_object_update_new(record, json_pack("{s:s, s:s}", "image", sandbox.image.text, "kit",
                                             sandbox.runtime_copy.text));
    json_object_set_new(record, "has_no_disk", json_boolean(sandbox.has_no_disk));
    return saved && !has_memory ? saved_restore_files(record, err) : 0;
}

/* Starts a session for `record`, and stores it as running. Its time counts from then. */
static int start(json_t *record, enum beginning how, struct error *err)
{
    int64_t began_ms = clock_date_ms();

    int r = set_random(record, "live", SESSION_NAME_DIGITS, err);
    if (r < 0)
        return r;
    bool is_remote = *record_text(json_object_get(record, "saved"), "bundle");
    r = (is_remote ? saved_fetch(record, err) : 0) ?: open_session(record, how, err);
    if (is_remote && *record_text(json_object_get(record, "saved"), "folder"))
        saved_remove(record); /* the copy that was fetched */
    json_object_del(record, "saved");
    json_object_update_new(record,
                           json_pack("{s:s, s:I}", "state", "running", "end_ms",
                                     json_get_int(record, "end_ms") + clock_date_ms() - began_ms));
    if (r == 0)
        r = signed_urls_add_signer(record, err);
    if (r == 0)
        r = record_store(record, false, err);
    if (r < 0)
        end_session(record);
    return r;
}

int lifecycle_create(json_t *record, struct error *err)
{
    AUTO_PLACE(place);
    AUTO_HOLD(hold);

    bool is_private = ports_are_private(record);
    if (json_object_get(record, "saved"))
        json_object_set_new(record, "from", log_tasks_origin(record));
    json_object_del(record, "name");
    json_object_set_new(record, "started_ms", json_integer(clock_date_ms()));
    int r =
        set_random(record, "id", ID_DIGITS, err) ?: set_random(record, "token", TOKEN_DIGITS, err);
    if (r == 0 && is_private)
        r = set_random(record, "traffic_token", TOKEN_DIGITS, err);
    if (r == 0 && api.cluster)
        json_object_set_new(record, "id",
                            json_sprintf("%.*s%s", NODE_PREFIX_DIGITS, api.node,
                                         record_text(record, "id") + NODE_PREFIX_DIGITS));
    hold_key(&hold, record_text(record, "id"));
    if (r == 0)
        r = admission_enter(&place, record_text(record, "owner"), err)
                ?: start(record, BEGINS_NEW, err);
    if (r == 0)
        telemetry_event(EVENT_CREATED, record, NULL);
    return r;
}

int lifecycle_discard(const json_t *record, struct error *err)
{
    int r = record_delete(record, err);

    if (r < 0 && r != -ENOSPC)
        return r;
    end_session(record);
    saved_remove(record);
    /* On a full disk, that has made room for the change. */
    return r == 0 ? 0 : record_delete(record, err);
}

int lifecycle_end(const json_t *record, enum ending ending, struct error *err)
{
    ended_add(record, ending, clock_date_ms());
    int r = lifecycle_discard(record, err);
    if (r < 0)
        ended_remove(record_text(record, "id"));
    else
        telemetry_event(ending == ENDING_EXPIRED ? EVENT_EXPIRED : EVENT_KILLED, record, NULL);
    return r;
}

bool lifecycle_saves_memory(const json_t *record)
{
    const struct tier *tier = NULL;
    struct error ignored;

    return tier_find_engine(record_text(record, "engine"), &tier, &ignored) == 0 && tier->save;
}

static void replace(struct hold *hold, json_t *record, enum event event)
{
    json_decref(hold->record);
    hold->record = json_incref(record);
    telemetry_event(event, record, NULL);
}

bool lifecycle_belongs_in_store(const json_t *record)
{
    return api.cluster && *record_text(json_object_get(record, "saved"), "folder") &&
           !*record_text(record, "task");
}

/* On this host. `moves` is for one that is to run again by itself. */
static int pause_here(struct hold *hold, bool memory, bool moves, struct error *err)
{
    json_auto_t *paused = json_deep_copy(hold->record);
    bool freezes = memory && !lifecycle_saves_memory(paused);

    int r = freezes ? ask(paused, SESSION_FREEZE, err) : saved_create(paused, memory, true, err);
    if (r < 0)
        return r;
    if (!freezes)
        json_object_del(paused, "live");
    if (moves)
        json_object_set(paused, "moved_end_ms", json_object_get(paused, "end_ms"));
    json_object_update_new(paused, json_pack("{s:s, s:I, s:I}", "state", "paused", "paused_ms",
                                             (json_int_t)clock_date_ms(), "end_ms",
                                             (json_int_t)clock_date_ms()));
    r = record_store(paused, true, err);
    if (r < 0) {
        lifecycle_reconcile(hold->record);
        saved_remove(paused);
        return r;
    }
    if (!freezes)
        end_session(hold->record);
    replace(hold, paused, EVENT_PAUSED);
    return 0;
}

int lifecycle_move_to_store(struct hold *hold, struct error *err)
{
    int r = lifecycle_belongs_in_store(hold->record) ? remote_records_put(hold->record, err) : 0;

    return r < 0 ? err_wrap(err, -ECOMM, "the sandbox is paused, but as yet only on its node") : 0;
}

int lifecycle_pause(struct hold *hold, bool memory, struct error *err)
{
    int r = admission_check_saved(record_text(hold->record, "owner"), err);

    if (r == 0)
        r = pause_here(hold, memory, false, err);
    return r < 0 ? r : lifecycle_move_to_store(hold, err);
}

void lifecycle_reconcile(const json_t *record)
{
    struct error err;

    if (!*record_text(record, "live"))
        return;
    int r = ask(record, record_is_running(record) ? SESSION_RESUME : SESSION_FREEZE, &err);
    if (r < 0 && r != -EBUSY && r != -ESRCH) /* frozen already, or gone */
        telemetry_trouble(record_text(record, "id"), err.text);
}

/* By the best means that its tier has. */
static int save_to_move(struct hold *hold, struct error *err)
{
    bool runs = record_is_running(hold->record);

    int r = ask(hold->record, SESSION_RESUME, err); /* it may be frozen */
    if (r < 0)
        return r;
    r = lifecycle_saves_memory(hold->record) ? pause_here(hold, true, runs, err) : -ENOTSUP;
    return r == -ENOTSUP ? pause_here(hold, false, runs, err) : r;
}

int lifecycle_evacuate(struct hold *hold, struct error *err)
{
    int r = *record_text(hold->record, "live") ? save_to_move(hold, err) : 0;

    if (r < 0) {
        lifecycle_reconcile(hold->record);
        return r;
    }
    return lifecycle_move_to_store(hold, err);
}

/* The store says that it is ours before it starts, and that it has started before anybody is told.
 */
static int start_from_store(json_t *remote, json_t *resumed, struct error *err)
{
    struct error ignored; /* the node's chores finish it */

    json_object_del(resumed, "etag");
    json_object_set_new(resumed, "unsettled", json_true());
    int r = remote_records_claim(remote, err);
    if (r < 0)
        return r;
    r = start(resumed, BEGINS_RESUMED, err);
    if (r < 0) {
        remote_records_update(remote, &ignored);
        return r;
    }
    r = remote_records_confirm(remote, err);
    json_object_del(resumed, "unsettled");
    if (r == 0)
        return record_store(resumed, false, err);
    lifecycle_discard(resumed, &ignored);
    return r;
}

static int thaw(json_t *resumed, struct error *err)
{
    int r = ask(resumed, SESSION_RESUME, err);

    return r < 0 ? r : record_store(resumed, false, err);
}

static int resume(struct hold *hold, json_t *resumed, struct error *err)
{
    bool is_remote = json_object_get(resumed, "etag") != NULL;
    AUTO_PLACE(place);

    json_object_del(resumed, "moved_end_ms");
    json_object_set_new(resumed, "state", json_string("running"));
    int r = admission_enter(&place, record_text(resumed, "owner"), err);
    if (r < 0) /* another node may have room */
        return api.cluster && api.is_draining ? -EXDEV : r;
    if (is_remote)
        r = start_from_store(hold->record, resumed, err);
    else if (json_object_get(resumed, "saved"))
        r = start(resumed, BEGINS_RESUMED, err);
    else
        r = thaw(resumed, err);
    if (r < 0) {
        lifecycle_reconcile(hold->record);
        return r;
    }
    saved_remove(hold->record);
    replace(hold, resumed, EVENT_RESUMED);
    return 0;
}

int lifecycle_resume(struct hold *hold, const json_t *body, struct error *err)
{
    json_auto_t *resumed = json_deep_copy(hold->record);

    json_object_set_new(resumed, "started_ms", json_integer(clock_date_ms()));
    return settings_set_timeout(body, resumed, err) ?: resume(hold, resumed, err);
}

int lifecycle_wake(struct hold *hold, struct error *err)
{
    json_auto_t *resumed = json_deep_copy(hold->record);

    json_object_set(resumed, "end_ms", json_object_get(resumed, "moved_end_ms"));
    return resume(hold, resumed, err);
}

static int find(struct hold *hold, const char *id, struct error *err)
{
    int r = hold_take(hold, id, err);

    if (r < 0 || hold->record || !api.cluster)
        return r;
    return remote_records_find(id, &hold->record, NULL, err);
}

int lifecycle_find(struct hold *hold, const char *id, struct error *err)
{
    return find(hold, id, err) ?: record_is_moved(hold->record) ? lifecycle_wake(hold, err) : 0;
}

int hold_for_client(struct hold *hold, const struct client *client, struct error *err)
{
    int r = find(hold, client->id, err);

    if (r == 0 &&
        (!hold->record ||
         !(client->sees_all || str_equal(record_text(hold->record, "owner"), client->owner))))
        return ended_refuse(client->id, client, -ENOENT, err);
    /* Whatever is wrong with it, it can be killed. */
    if (r < 0 || str_equal(client->link.reader.head.method, "DELETE"))
        return r;
    r = network_change_settle(hold->record, err);
    return r == 0 && record_is_moved(hold->record) ? lifecycle_wake(hold, err) : r;
}

int lifecycle_capture(const json_t *record, bool memory, bool durably, json_t **ret_copy,
                      struct error *err)
{
    if (!record_is_running(record))
        return err_set(err, -EBUSY, "the sandbox is paused; resume it first");
    *ret_copy = json_deep_copy(record);
    int r = saved_create(*ret_copy, memory, durably, err);
    if (r == 0 && (r = ask(record, SESSION_RESUME, err)) < 0)
        saved_remove(*ret_copy);
    json_object_del(*ret_copy, "live");
    json_object_del(*ret_copy, "idempotency");
    json_object_del(*ret_copy, "unsettled");
    return r;
}

/* It gets as long as it had, and the variables that it had when the snapshot was taken. */
static int prepare_to_revive(json_t *record, const json_t *snapshot, struct place *place,
                             struct error *err)
{
    json_int_t had_ms = json_get_int(record, "end_ms") - json_get_int(record, "started_ms");
    json_int_t now_ms = clock_date_ms();

    json_object_del(record, "cause");
    json_object_del(record, "ended_ms");
    json_object_set_new(record, "env", json_deep_copy(json_object_get(snapshot, "env")));
    json_object_set_new(record, "started_ms", json_integer(now_ms));
    json_object_set_new(record, "end_ms",
                        json_integer(now_ms + MAX(had_ms, INT64_C(1000) * DEFAULT_TIMEOUT_S)));
    return admission_enter(place, record_text(record, "owner"), err);
}

int lifecycle_roll_back(struct hold *hold, const json_t *snapshot, struct error *err)
{
    static const char *const taken[] = {"template", "image", "engine", "kit",
                                        "limits",   "saved", "labels", "protocol"};
    json_auto_t *earlier = json_deep_copy(hold->record);
    bool has_ended = json_object_get(earlier, "cause") != NULL;
    AUTO_PLACE(place);

    if (!has_ended && !record_is_running(earlier))
        return err_set(err, -EBUSY, "the sandbox is paused; resume it first");
    /* Its data would get the reach of another grant. */
    if (*record_text(snapshot, "task") &&
        !log_tasks_is_within(record_text(earlier, "task"), record_text(snapshot, "task")))
        return err_set(err, -EPERM,
                       "the snapshot belongs to the task %s, and this sandbox does not",
                       record_text(snapshot, "task"));
    json_object_set_new(earlier, "from", log_tasks_origin(snapshot));
    json_object_del(earlier, "protocol"); /* which the snapshot may lack */
    for (size_t i = 0; i < ARRAY_LEN(taken); i++)
        json_object_set_new(earlier, taken[i], json_deep_copy(json_object_get(snapshot, taken[i])));
    int r = has_ended ? prepare_to_revive(earlier, snapshot, &place, err) : 0;
    if (r == 0)
        r = start(earlier, BEGINS_ROLLED_BACK, err);
    if (r < 0)
        return r;
    if (has_ended)
        ended_remove(record_text(earlier, "id"));
    end_session(hold->record);
    replace(hold, earlier, EVENT_ROLLED_BACK);
    return 0;
}
