/* The storage of a server that stands alone: state.db and the state folder. */
#include "state/storage.h"

#include "state/db.h"
#include "state/passes.h"
#include "state/signers.h"

#define KEYS_PER_OWNER 10000 /* after that, the oldest stop working */

const struct storage *storage = &storage_local;
struct this_host this_host;

int storage_load_own(const char *id, struct record *record, struct error *err)
{
    return db_get_record("SELECT doc FROM sandboxes WHERE id = ?", json_pack("[s]", id), record,
                         err);
}

static int find_elsewhere(const char *id, struct record *record, struct error *err)
{
    (void)id;
    (void)err;
    record_done(record);
    return 0;
}

static int put(struct record *record, bool durably, struct error *err)
{
    static const char sql[] =
        "INSERT INTO sandboxes VALUES (?1, ?2, ?3, ?4, nullif(?5, 0), ?6) ON CONFLICT (id) "
        "DO UPDATE SET state = ?3, started_ms = ?4, due_ms = nullif(?5, 0), doc = ?6";
    json_t *doc = NULL;

    int r = record_write(record, &doc, err);
    if (r < 0)
        return r;
    json_t *row =
        json_pack("[s, s, s, I, I, o]", record->id, record->owner, record_state_name(record),
                  (json_int_t)record->started_ms, (json_int_t)record_due_ms(record), doc);
    if (durably)
        return db_run_durably(sql, row, err);
    return db_run(sql, row, NULL, err);
}

static int remove_record(const struct record *record, struct error *err)
{
    static const char sql[] = "DELETE FROM sandboxes WHERE id = ?";
    json_t *id = json_pack("[s]", record->id);
    int r;

    /* A running sandbox does not outlast its host, but a paused one would come back. */
    if (record_is_running(record))
        r = db_run(sql, id, NULL, err);
    else
        r = db_run_durably(sql, id, err);
    if (r < 0)
        return r;
    signers_remove(record->id);
    return 0;
}

static int refresh(enum storage_list list, struct error *err)
{
    (void)list;
    (void)err;
    return 0;
}

static bool wants(const struct record *record)
{
    (void)record;
    return false;
}

static int refuse_store(struct record *record, struct error *err)
{
    return err_set(err, -EIO, "the sandbox %s needs a cluster's store; serve with --cluster",
                   record->id);
}

static int fetch_archive(const char *archive, const struct record *record, struct error *err)
{
    (void)record;
    return err_set(err, -EIO, "the saved state %s is in a cluster's store; serve with --cluster",
                   archive);
}

static void remove_archive(const char *archive)
{
    (void)archive; /* `cloche gc --cluster` takes it */
}

static int load_snapshot(const char *owner, const char *name, struct record *snapshot,
                         struct error *err)
{
    return db_get_record("SELECT doc FROM snapshots WHERE owner = ? AND id = ?",
                         json_pack("[s, s]", owner, name), snapshot, err);
}

static int put_snapshot(struct record *snapshot, struct error *err)
{
    json_t *doc = NULL;

    int r = record_write(snapshot, &doc, err);
    if (r < 0)
        return r;
    return db_run_durably("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)",
                          json_pack("[s, s, o]", snapshot->owner, snapshot->name, doc), err);
}

static int remove_snapshot(const struct record *snapshot, struct error *err)
{
    return db_run_durably("DELETE FROM snapshots WHERE owner = ? AND id = ?",
                          json_pack("[s, s]", snapshot->owner, snapshot->name), err);
}

static int find_key(const char *hash, json_t **ret_key, struct error *err)
{
    return db_get("SELECT json_object('owner', owner, 'approver', approver) AS doc FROM keys "
                  "WHERE hash = ?",
                  json_pack("[s]", hash), ret_key, err);
}

static int add_key(const char *hash, const char *owner, bool is_approver, json_t *quota,
                   struct error *err)
{
    int r = db_run("INSERT INTO owners VALUES (?1, ?2) "
                   "ON CONFLICT DO UPDATE SET max_sandboxes = ifnull(?2, max_sandboxes)",
                   json_pack("[s, O?]", owner, quota), NULL, err);
    if (r < 0)
        return r;
    r = db_run("DELETE FROM keys WHERE rowid IN "
               "(SELECT rowid FROM keys WHERE owner = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
               json_pack("[s, i]", owner, KEYS_PER_OWNER - 1), NULL, err);
    if (r < 0)
        return r;
    return db_run_durably("INSERT INTO keys VALUES (?, ?, ?)",
                          json_pack("[s, s, b]", hash, owner, is_approver), err);
}

static int list_owners(json_t **ret_owners, struct error *err)
{
    return db_run("SELECT json_object('owner', name, 'maxSandboxes', max_sandboxes, 'keys', "
                  "(SELECT count(*) FROM keys WHERE owner = name)) AS doc "
                  "FROM owners ORDER BY name",
                  json_array(), ret_owners, err);
}

static int remove_owner(const char *owner, struct error *err)
{
    uint64_t count = 0;

    int r = db_count("SELECT count(*) FROM owners WHERE name = ?", json_pack("[s]", owner), &count,
                     err);
    if (r < 0)
        return r;
    if (count == 0)
        return -ENOENT;
    return db_run_durably("DELETE FROM owners WHERE name = ?", json_pack("[s]", owner), err);
}

static int refresh_secrets(const char *owner, struct error *err)
{
    (void)owner;
    (void)err;
    return 0;
}

static int pull_templates(struct error *err)
{
    (void)err;
    return 0;
}

static int pull_template(const char *name, struct error *err)
{
    (void)name;
    return pull_templates(err);
}

const struct storage storage_local = {
    .find_elsewhere = find_elsewhere,
    .put = put,
    .remove = remove_record,
    .refresh = refresh,
    .wants = wants,
    .hand_over = refuse_store,
    .claim = refuse_store,
    .confirm = refuse_store,
    .fetch_archive = fetch_archive,
    .remove_archive = remove_archive,
    .load_snapshot = load_snapshot,
    .put_snapshot = put_snapshot,
    .remove_snapshot = remove_snapshot,
    .find_key = find_key,
    .add_key = add_key,
    .list_owners = list_owners,
    .remove_owner = remove_owner,
    .add_pass = passes_add,
    .find_pass = passes_find,
    .take_pass = passes_take,
    .trim_passes = passes_trim,
    .refresh_secrets = refresh_secrets,
    .put_secret = stored_secret_put,
    .remove_secret = stored_secret_remove,
    .pull_templates = pull_templates,
    .pull_template = pull_template,
};
