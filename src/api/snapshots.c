#include "api/snapshots.h"

#include "api/admission.h"
#include "api/db.h"
#include "api/fields.h"
#include "api/keys.h"
#include "api/lifecycle.h"
#include "api/saved.h"
#include "api/telemetry.h"
#include "api/views.h"
#include "base/clock.h"
#include "template/store.h"

static json_t *load(const char *owner, const char *name)
{
    return db_get("SELECT doc FROM snapshots WHERE owner = ? AND id = ?",
                  json_pack("[s, s]", owner, name));
}

json_t *snapshots_find(const struct client *client, const char *name)
{
    const char *tag = strchr(name, ':');
    AUTO_FREE char *plain =
        strndup(name, tag && str_equal(tag, ":default") ? (size_t)(tag - name) : strlen(name));

    return load(client->owner, plain)
               ?: client->sees_all
                  ? db_get("SELECT doc FROM snapshots WHERE id = ? GROUP BY id HAVING count(*) = 1",
                           json_pack("[s]", plain))
                  : NULL;
}

static void hold_name(struct hold *hold, const char *owner, const char *name)
{
    char key[2 * OWNER_MAX + 2];

    snprintf(key, sizeof(key), "%s/%s", owner, name);
    hold_take(hold, key);
}

/* It replaces any of the same name. */
static int store(json_t *snapshot, struct error *err)
{
    const char *owner = record_text(snapshot, "owner"), *name = record_text(snapshot, "name");
    AUTO_HOLD(hold);

    hold_name(&hold, owner, name);
    json_auto_t *old = load(owner, name);
    int r = db_run_durably("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)",
                           json_pack("[s, s, O]", owner, name, snapshot), err);
    saved_remove(r < 0 ? snapshot : old);
    return r;
}

int snapshots_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"name", JSON_STRING}, {"memory", JSON_TRUE}, {0}};
    json_auto_t *snapshot = NULL;
    struct digest_hex image;
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    const char *name = json_get_text(client->body, "name", NULL);
    const json_t *memory = json_object_get(client->body, "memory");
    if (r == 0 && name &&
        (!is_plain_name(name) || template_resolve(&api.home, name, &image, err) == 0))
        return err_set(
            err, -EINVAL,
            "a snapshot's name has up to %d lower-case letters, digits, - and _, and is not a template's",
            OWNER_MAX);
    if (r == 0)
        r = admission_check_saved(record_text(hold.record, "owner"), err)
                ?: lifecycle_capture(hold.record,
                                     memory ? json_is_true(memory)
                                            : lifecycle_saves_memory(hold.record),
                                     true, &snapshot, err);
    if (r < 0)
        return r;

    json_object_update_new(
        snapshot,
        json_pack("{s:s, s:b, s:s, s:I}", "name",
                  name ?: record_text(json_object_get(snapshot, "saved"), "folder"), "named",
                  name != NULL, "source", client->id, "started_ms", (json_int_t)clock_date_ms()));
    r = store(snapshot, err);
    if (r == 0) {
        telemetry_event(EVENT_SNAPSHOTTED, snapshot, NULL);
        http_link_answer(&client->link, 201, view_snapshot(snapshot), "");
    }
    return r;
}

int snapshots_delete(struct client *client, struct error *err)
{
    json_auto_t *found = snapshots_find(client, client->id);
    const char *owner = record_text(found, "owner"), *name = record_text(found, "name");
    AUTO_HOLD(hold);

    hold_name(&hold, owner, name);
    json_auto_t *snapshot = load(owner, name);
    if (!snapshot)
        return err_set(err, -ENOENT, "the snapshot %s was not found", client->id);
    int r = db_run_durably("DELETE FROM snapshots WHERE owner = ? AND id = ?",
                           json_pack("[s, s]", owner, name), err);
    if (r < 0)
        return r;
    saved_remove(snapshot);
    http_link_answer(&client->link, 204, NULL, "");
    return 0;
}

int snapshots_roll_back(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"snapshotID", JSON_STRING}, {0}};
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    if (r < 0)
        return r;
    const char *owner = record_text(hold.record, "owner"),
               *name = json_get_text(client->body, "snapshotID", NULL);
    json_auto_t *snapshot =
        name
            ? load(owner, name)
            : db_get(
                  "SELECT doc FROM snapshots WHERE owner = ? AND doc ->> 'source' = ? ORDER BY doc ->> 'started_ms' DESC",
                  json_pack("[s, s]", owner, client->id));
    if (!snapshot)
        return err_set(err, -ENOENT, "%s snapshot was not found",
                       name ? "that" : "the sandbox's latest");
    r = lifecycle_roll_back(&hold, snapshot, err);
    if (r == 0)
        http_link_answer(&client->link, 200, view_handle(hold.record), "");
    return r;
}
