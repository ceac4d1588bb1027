#include "api/sandboxes.h"

#include "api/fields.h"
#include "api/forks.h"
#include "api/settings.h"
#include "api/snapshots.h"
#include "api/templates.h"
#include "api/tokens.h"
#include "api/views.h"
#include "base/clock.h"
#include "client/session_link.h"
#include "net/listener.h"
#include "state/db.h"
#include "state/hibernation.h"
#include "state/keyrings.h"
#include "state/lifecycle.h"
#include "state/live_runs.h"
#include "state/network_change.h"
#include "state/saved_state.h"
#include "state/telemetry.h"

static int check_and_hold(const struct client *client, const struct field *fields,
                          struct hold *hold, struct error *err)
{
    int r = fields_check(client->body, fields, "", err);

    if (r < 0)
        return r;
    return client_hold(client, hold, err);
}

static int check_and_hold_record(const struct client *client, const struct field *fields,
                                 struct hold *hold, struct error *err)
{
    int r = fields_check(client->body, fields, "", err);

    if (r < 0)
        return r;
    return client_hold_record(client, hold, err);
}

static int begin_from_template(const struct client *client, const char *text,
                               struct visible_template *template, struct record *record,
                               struct error *err)
{
    const struct template_build *build;

    int r = templates_find_build(client, text, template, &build, err);
    if (r < 0)
        return r;
    const struct host_reference reference = templates_reference(template);
    *record = (struct record){.state = RECORD_NEW, .limits = templates_limits(build)};
    snprintf(record->template, sizeof(record->template), "%.*s", TEMPLATE_REFERENCE_MAX,
             reference.text);
    return 0;
}

static int create(const struct client *client, const struct digest_hex *idempotency,
                  struct record *record, struct error *err)
{
    const char *alias = json_get_text(client->body, "templateID", "base");
    AUTO_CLOSE int snapshot_fd = -1;
    AUTO_VISIBLE(template);
    AUTO_RECORD(snapshot);

    int r = snapshots_hold(client, alias, &snapshot, &snapshot_fd, err);
    if (r < 0)
        return r;
    if (record_exists(&snapshot))
        r = lifecycle_copy_snapshot(&snapshot, record, err);
    else
        r = begin_from_template(client, alias, &template, record, err);
    if (r < 0)
        return r;
    SET_TEXT(record->alias, record_exists(&snapshot) ? alias : template.asked.name);
    record->idempotency = *idempotency;
    r = settings_for_create(client, record, err);
    if (r < 0)
        return r;
    r = lifecycle_create(record, traffic_token_is_needed(record), err);
    if (r < 0)
        return r;
    templates_note_use(&template);
    return 0;
}

static struct digest_hex idempotency_of(const struct client *client, const char *key)
{
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, client->owner);
    digest_add_str(&digest, key);
    return digest_finish(&digest);
}

int sandboxes_create(struct client *client, struct error *err)
{
    const char *key = http_get(&client->link.reader.head, "Idempotency-Key");
    struct digest_hex idempotency = {""};
    AUTO_RECORD(record);
    AUTO_HOLD(once);
    int r;

    if (key) {
        idempotency = idempotency_of(client, key);
        hold_key(&once, idempotency.text);
        r = db_get_record("SELECT doc FROM sandboxes WHERE owner = ? AND instr(doc, ?2) AND "
                          "doc ->> 'idempotency' = ?2",
                          json_pack("[s, s]", client->owner, idempotency.text), &record, err);
        if (r < 0)
            return r;
    }
    if (!record_exists(&record)) {
        r = create(client, &idempotency, &record, err);
        if (r < 0)
            return r;
    }
    return client_answer(client, 201, view_handle(&record));
}

int sandboxes_get(struct client *client, struct error *err)
{
    AUTO_HOLD(hold);

    int r = client_hold_record(client, &hold, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, view_detail(&hold.record));
}

int sandboxes_kill(struct client *client, struct error *err)
{
    AUTO_HOLD(hold);

    if (live_runs_kill(client->id, client_scope(client)))
        return client_answer(client, 204, NULL);
    int r = client_hold_record(client, &hold, err);
    if (r < 0)
        return r;
    r = lifecycle_end(&hold.record, ENDING_KILLED, err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

static int resume(const struct client *client, struct hold *hold, int64_t timeout_ms,
                  struct error *err)
{
    bool has_memory = hold->record.state == RECORD_FROZEN || hold->record.saved.memory;

    int r = lifecycle_resume(hold, timeout_ms, err);
    if (r < 0 || !has_memory || !json_is_false(json_object_get(client->body, "memory")))
        return r;
    /* The client wants only its files. They were inside its memory, so it had to run first. */
    r = lifecycle_pause(hold, false, err);
    if (r < 0)
        return r;
    return lifecycle_resume(hold, timeout_ms, err);
}

static int store_timeout(struct record *record, struct error *err)
{
    int r = storage->put(record, false, err);

    if (r == 0)
        telemetry_log_timeout(record);
    return r;
}

/* A connect never shortens the timeout. */
static int extend(struct record *record, int64_t timeout_ms, struct error *err)
{
    int64_t end_ms = clock_date_ms() + timeout_ms;

    if (end_ms <= record->end_ms)
        return 0;
    record->end_ms = end_ms;
    return store_timeout(record, err);
}

int sandboxes_connect(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"timeout", JSON_INTEGER}, {"memory", JSON_TRUE}, {0}};
    int64_t timeout_ms = 0;
    AUTO_HOLD(hold);

    int r = check_and_hold_record(client, fields, &hold, err);
    if (r < 0)
        return r;
    r = settings_read_timeout(client->body, &timeout_ms, err);
    if (r < 0)
        return r;
    bool was_running = record_seems_running(&hold.record);
    if (was_running)
        r = extend(&hold.record, timeout_ms, err);
    else
        r = resume(client, &hold, timeout_ms, err);
    if (r < 0)
        return r;
    return client_answer(client, was_running ? 200 : 201, view_handle(&hold.record));
}

int sandboxes_pause(struct client *client, struct error *err)
{
    /* A guest that does not answer is never paused. */
    static const struct field fields[] = {
        {"memory", JSON_TRUE}, {"requireHealthyGuest", JSON_TRUE}, {0}};
    AUTO_HOLD(hold);

    int r = check_and_hold_record(client, fields, &hold, err);
    if (r < 0)
        return r;
    if (storage->wants(&hold.record)) /* this repeats a pause that did not reach the store */
        r = lifecycle_move_to_store(&hold, err);
    else
        r = lifecycle_pause(&hold, !json_is_false(json_object_get(client->body, "memory")), err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

int sandboxes_fork(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"timeout", JSON_INTEGER}, {"count", JSON_INTEGER}, {0}};
    AUTO_RECORD(origin);
    AUTO_HOLD(forking); /* which only keeps the server from stopping */
    AUTO_HOLD(hold);

    int r = check_and_hold(client, fields, &hold, err);
    if (r < 0)
        return r;
    const json_t *asked = json_object_get(client->body, "count");
    json_int_t count = asked ? json_integer_value(asked) : 1;
    if (count < 1 || count > FORKS_MAX)
        return err_set(err, -EINVAL, "\"count\" must be from 1 to %d", FORKS_MAX);
    if (!lifecycle_saves_memory(&hold.record))
        return err_set(err, -ENOTSUP,
                       "the container tier cannot copy memory, and so cannot fork; create "
                       "sandboxes from a snapshot of its files, or use gvisor");
    r = lifecycle_capture(&hold.record, true, false, &origin, err);
    if (r < 0)
        return r;

    hold_key(&forking, origin.saved.folder);
    hold_release(&hold);
    json_t *results = forks_start(client->body, &origin, (size_t)count);
    saved_remove(&origin);
    return client_answer(client, 201, results);
}

int sandboxes_set_timeout(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"timeout", JSON_INTEGER}, {0}};
    AUTO_HOLD(hold);

    int r = check_and_hold_record(client, fields, &hold, err);
    if (r < 0)
        return r;
    r = record_apply(&hold.record, ON_ADJUST, err);
    if (r < 0)
        return r;
    r = settings_set_timeout(client->body, &hold.record, err);
    if (r < 0)
        return r;
    r = store_timeout(&hold.record, err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

int sandboxes_set_retention(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"pausedRetentionSeconds", JSON_INTEGER}, {0}};
    AUTO_HOLD(hold);

    int r = check_and_hold_record(client, fields, &hold, err);
    if (r < 0)
        return r;
    hold.record.retention_s = json_get_int(client->body, "pausedRetentionSeconds");
    r = storage->put(&hold.record, true, err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

/* What concerns inward traffic stays. */
static json_t *with_new_rules(const json_t *before, json_t *body)
{
    json_t *network = json_deep_copy(before) ?: json_object();

    json_object_del(network, "allowOut");
    json_object_del(network, "denyOut");
    json_object_update(network, body);
    json_object_del(network, "allow_internet_access");
    return network;
}

int sandboxes_set_network(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"allowOut", JSON_ARRAY}, {"denyOut", JSON_ARRAY},   {"allow_internet_access", JSON_TRUE},
        {"rules", JSON_OBJECT},   {"dnsServers", JSON_NULL}, {0},
    };
    AUTO_HOLD(hold);

    int r = check_and_hold(client, fields, &hold, err);
    if (r < 0)
        return r;
    r = record_apply(&hold.record, ON_ADJUST, err);
    if (r < 0)
        return r;
    json_auto_t *network = with_new_rules(hold.record.network, client->body);
    AUTO(record_done) struct record changed = record_copy(&hold.record);
    r = settings_for_network(network, json_object_get(client->body, "allow_internet_access"),
                             &changed, err);
    if (r < 0)
        return r;
    r = keyrings_check_size(&changed, err);
    if (r < 0)
        return r;
    r = network_change_apply(&hold.record, &changed, err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

int sandboxes_get_denials(struct client *client, struct error *err)
{
    AUTO(denials_done) struct denials denials = {0};
    AUTO_HOLD(hold);

    int r = client_hold_record(client, &hold, err);
    if (r < 0)
        return r;
    if (!record_seems_running(&hold.record))
        return err_set(err, -EBUSY, RECORD_IS_PAUSED);
    r = hibernation_gather_denials(&hold.record, &denials, err);
    if (r < 0)
        return r;
    return client_answer(client, 200,
                         json_pack("{s:o, s:I}", "denied", denials_to_json(&denials),
                                   "denied_unlisted", (json_int_t)denials.dropped));
}

static const struct field label_fields[] = {{"labels", JSON_ARRAY}, {0}};

int sandboxes_get_labels(struct client *client, struct error *err)
{
    AUTO_HOLD(hold);

    int r = check_and_hold_record(client, label_fields, &hold, err);
    if (r < 0)
        return r;
    unsigned labels = hold.record.labels;
    if (*hold.record.session) {
        r = session_label(&this_host.home, hold.record.session, 0, &labels, err);
        if (r < 0)
            return r;
    }
    return client_answer(client, 200, json_pack("{s:o}", "labels", labels_to_json(labels)));
}

int sandboxes_add_labels(struct client *client, struct error *err)
{
    unsigned added = 0, all = 0;
    AUTO_HOLD(hold);

    int r = check_and_hold(client, label_fields, &hold, err);
    if (r < 0)
        return r;
    if (!*hold.record.session)
        return err_set(err, -EBUSY, RECORD_IS_PAUSED);
    r = labels_from_json(json_object_get(client->body, "labels"), &added, err);
    if (r < 0)
        return r;
    r = session_label(&this_host.home, hold.record.session, added, &all, err);
    if (r < 0)
        return r;
    r = telemetry_log_labels(&hold.record, added, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, json_pack("{s:o}", "labels", labels_to_json(all)));
}
