#include "api/snapshots.h"

#include "state/admission.h"
#include "state/db.h"
#include "state/ended.h"
#include "api/fields.h"
#include "api/keys.h"
#include "state/lifecycle.h"
#include "state/remote_records.h"
#include "state/saved_state.h"
#include "state/telemetry.h"
#include "api/templates.h"
#include "api/views.h"
#include "base/clock.h"
#include "template/store.h"

#define HOLD_TRIES 3

static bool is_remote(const json_t *snapshot)
{
    return json_object_get(json_object_get(snapshot, "saved"), "bundle") != NULL;
}

/* `ret_snapshot` is NULL if there is none. */
static int load(const char *owner, const char *name, json_t **ret_snapshot, struct error *err)
{
    int r = db_get("SELECT doc FROM snapshots WHERE owner = ? AND id = ?",
                   json_pack("[s, s]", owner, name), ret_snapshot, err);

    if (r < 0 || *ret_snapshot || !api.cluster || !is_plain_name(name))
        return r;
    return remote_records_load_snapshot(owner, name, ret_snapshot, err);
}

static int forget(const json_t *snapshot, struct error *err)
{
    return is_remote(snapshot) ? remote_records_delete_snapshot(snapshot, err)
                               : db_run_durably("DELETE FROM snapshots WHERE owner = ? AND id = ?",
                                                json_pack("[s, s]", record_text(snapshot, "owner"),
                                                          record_text(snapshot, "name")),
                                                err);
}

static void drop_default_tag(char *name)
{
    char *tag = strchr(name, ':');

    if (tag && str_equal(tag, ":default"))
        *tag = '\0';
}

static int find(const struct client *client, const char *name, json_t **ret_snapshot,
                struct error *err)
{
    int r = load(client->owner, name, ret_snapshot, err);

    if (r < 0 || *ret_snapshot || !client->sees_all)
        return r;
    return db_get("SELECT doc FROM all_snapshots WHERE id = ? GROUP BY id HAVING count(*) = 1",
                  json_pack("[s]", name), ret_snapshot, err);
}

static bool is_reserved(const char *name)
{
    return template_is_our_own(name) || str_equal(name, "code-interpreter") ||
           str_equal(name, "code-interpreter-v1");
}

/* The command line builds templates without asking the server, so one can get a snapshot's name.
 * The name then means the newer of the two. */
static int find_for_create(const struct client *client, const char *name, json_t **ret_snapshot,
                           struct error *err)
{
    AUTO_FREE char *plain = strdup(name);
    json_auto_t *snapshot = NULL;
    int64_t named_ms = 0;

    if (!plain)
        return err_set(err, -ENOMEM, "out of memory");
    drop_default_tag(plain);
    if (api.cluster && is_reserved(plain)) /* so the usual create need not ask the store */
        return 0;
    int r = find(client, plain, &snapshot, err);
    if (r < 0 || !snapshot)
        return r;
    r = templates_find_own(client, plain, &named_ms, err);
    if (r == 0 || (r > 0 && named_ms < json_get_int(snapshot, "started_ms")))
        *ret_snapshot = json_incref(snapshot);
    return MIN(r, 0);
}

int snapshots_check_free(const struct client *client, const char *name, struct error *err)
{
    json_auto_t *snapshot = NULL;

    int r = load(client->owner, name, &snapshot, err);
    if (r == 0 && snapshot)
        return err_set(err, -EBUSY, "a snapshot is named '%s'; delete it, or choose another name",
                       name);
    return r;
}

static int check_name(const struct client *client, const char *name, struct error *err)
{
    struct digest_hex image;
    int64_t named_ms = 0;

    if (!is_plain_name(name))
        return err_set(err, -EINVAL,
                       "a snapshot's name has up to %d lower-case letters, digits, - and _",
                       OWNER_MAX);
    int r = templates_find_own(client, name, &named_ms, err);
    if (r > 0 || is_reserved(name) ||
        template_resolve(&api.home, name, &image, &(struct error){""}) == 0)
        return err_set(err, -EINVAL, "'%s' is a template's name; choose another for the snapshot",
                       name);
    return r;
}

static int find_for_rollback(const struct client *client, const char *owner, json_t **ret_snapshot,
                             struct error *err)
{
    const char *name = json_get_text(client->body, "snapshotID", NULL);

    if (name)
        return load(owner, name, ret_snapshot, err);
    int r = api.cluster ? remote_records_refresh(REMOTE_RECORDS_SNAPSHOTS, err) : 0;
    if (r == 0)
        r = db_get("SELECT doc FROM all_snapshots WHERE owner = ? AND doc ->> 'source' = ? "
                   "ORDER BY doc ->> 'started_ms' DESC",
                   json_pack("[s, s]", owner, client->id), ret_snapshot, err);
    return r;
}

typedef int (*find_fn)(const struct client *, const char *, json_t **, struct error *);

/* One that is replaced or deleted just as it is found is looked for again. */
static int find_and_hold(const struct client *client, find_fn finder, const char *key,
                         json_t **ret_snapshot, int *ret_fd, struct error *err)
{
    for (int tries = 0; tries < HOLD_TRIES; tries++) {
        json_auto_t *snapshot = NULL;
        int r = finder(client, key, &snapshot, err);
        if (r < 0 || !snapshot)
            return r;
        r = saved_hold_snapshot(snapshot, ret_fd, err);
        if (r == 0)
            *ret_snapshot = json_incref(snapshot);
        if (r != -ENOENT)
            return r;
    }
    return err_set(err, -EIO, "the snapshot's files are missing; put them back, or remove it");
}

int snapshots_hold(const struct client *client, const char *name, json_t **ret_snapshot,
                   int *ret_fd, struct error *err)
{
    return find_and_hold(client, find_for_create, name, ret_snapshot, ret_fd, err);
}

static void hold_name(struct hold *hold, const char *owner, const char *name)
{
    char key[2 * OWNER_MAX + 2];

    snprintf(key, sizeof(key), "%s/%s", owner, name);
    hold_key(hold, key);
}

/* It replaces any of the same name. */
static int store(json_t *snapshot, struct error *err)
{
    const char *owner = record_text(snapshot, "owner"), *name = record_text(snapshot, "name");
    bool goes_to_store = lifecycle_belongs_in_store(snapshot);
    json_auto_t *old = NULL;
    AUTO_HOLD(hold);

    hold_name(&hold, owner, name);
    int r = load(owner, name, &old, err);
    if (r == 0)
        r = goes_to_store ? remote_records_put_snapshot(snapshot, err)
                          : db_run_durably("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)",
                                           json_pack("[s, s, O]", owner, name, snapshot), err);
    if (r < 0) {
        saved_remove(snapshot);
        return r;
    }
    /* The old one goes only now. One that was kept elsewhere has not been overwritten. */
    if (old && is_remote(old) != goes_to_store)
        r = forget(old, err);
    if (r == 0)
        saved_remove_snapshot(old);
    return r;
}

int snapshots_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"name", JSON_STRING}, {"memory", JSON_TRUE}, {0}};
    json_auto_t *snapshot = NULL;
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err) ?: hold_for_client(&hold, client, err);
    const char *name = json_get_text(client->body, "name", NULL);
    const json_t *memory = json_object_get(client->body, "memory");
    if (r == 0 && name)
        r = check_name(client, name, err);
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
    return r == -ECOMM ? -EINPROGRESS : r; /* the store may have it all the same */
}

int snapshots_delete(struct client *client, struct error *err)
{
    json_auto_t *found = NULL;
    json_auto_t *snapshot = NULL;
    AUTO_HOLD(hold);

    /* E2B has one route for both. */
    drop_default_tag(client->id);
    int r = find(client, client->id, &found, err);
    if (r < 0 || !found)
        return r ?: templates_delete(client, err);
    const char *owner = record_text(found, "owner"), *name = record_text(found, "name");
    hold_name(&hold, owner, name);
    r = load(owner, name, &snapshot, err);
    if (r == 0 && !snapshot)
        return err_set(err, -ENOENT, "the snapshot %s was not found", client->id);
    if (r < 0 || (r = forget(snapshot, err)) < 0)
        return r;
    saved_remove_snapshot(snapshot);
    http_link_answer(&client->link, 204, NULL, "");
    return 0;
}

int snapshots_roll_back(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"snapshotID", JSON_STRING}, {0}};
    json_auto_t *snapshot = NULL;
    AUTO_CLOSE int snapshot_fd = -1;
    AUTO_HOLD(hold);

    int r = fields_check(client->body, fields, "", err);
    if (r == 0)
        r = hold_for_client(&hold, client, err);
    if (r == -ENOENT && !hold.record) {
        r = ended_load(client->id, client, &hold.record, err);
        if (r == 0 && !hold.record)
            return ended_refuse(client->id, client, -ENOENT, err);
    }
    if (r == 0)
        r = find_and_hold(client, find_for_rollback, record_text(hold.record, "owner"), &snapshot,
                          &snapshot_fd, err);
    if (r < 0)
        return r;
    if (!snapshot)
        return err_set(err, -ENOENT, "%s snapshot was not found",
                       json_object_get(client->body, "snapshotID") ? "that"
                                                                   : "the sandbox's latest");
    r = lifecycle_roll_back(&hold, snapshot, err);
    if (r == 0)
        http_link_answer(&client->link, 200, view_handle(hold.record), "");
    return r;
}
