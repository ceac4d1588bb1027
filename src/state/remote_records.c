#include "state/remote_records.h"

#include "base/clock.h"
#include "cluster/s3.h"
#include "state/db.h"
#include "state/saved_state.h"
#include "wire/monitor_link.h"

#include <pthread.h>

#define SANDBOXES "sandboxes/"
#define SNAPSHOTS "snapshots/"

/* After this long, a node that has not started what it claimed is taken to have died. */
#define CLAIM_MS (INT64_C(15) * 60 * 1000)

struct entry {
    char node[NODE_NAME_DIGITS + 1];
    int64_t claimed_ms;
    struct record record; /* has the id and the etag, even if it is RECORD_NONE */
};

#define AUTO_ENTRY(name) AUTO(entry_done) struct entry name = {0}

enum entry_form {
    ENTRY_OFFERED, /* {node, record} */
    ENTRY_FREE,    /* {record} */
    ENTRY_CLAIMED, /* {node, record, claimed_ms} */
    ENTRY_TAKEN,   /* {node} */
};

static void entry_done(struct entry *entry)
{
    record_done(&entry->record);
}

static struct s3_key sandbox_key(const char *id)
{
    return s3_key(SANDBOXES "%s", id);
}

static struct s3_key snapshot_key(const char *owner, const char *name)
{
    return s3_key(SNAPSHOTS "%s/%s", owner, name);
}

static bool is_free(const struct entry *entry)
{
    return !*entry->node || (entry->claimed_ms && entry->claimed_ms < clock_date_ms() - CLAIM_MS);
}

static bool is_ours(const struct entry *entry)
{
    return str_equal(entry->node, this_host.node);
}

static int read_entry(const char *key, struct entry *entry, struct error *err)
{
    json_auto_t *json = NULL;
    struct etag etag;

    int r = s3_load(this_host.cluster, key, &json, &etag, err);
    if (r < 0)
        return r;
    const json_t *doc = json_object_get(json, "record");
    if (doc) {
        r = record_read(doc, &entry->record, err);
        if (r < 0)
            return err_wrap(err, r, "the store's %s", key);
        if (!record_is_in_store(&entry->record))
            return err_set(err, -EIO, "the store's %s is damaged: it names no archive", key);
    }
    SET_TEXT(entry->node, json_get_text(json, "node", ""));
    SET_TEXT(entry->record.etag, etag.text);
    entry->claimed_ms = json_get_int(json, "claimed_ms");
    return 0;
}

static int load_entry(const char *id, struct entry *entry, struct error *err)
{
    if (strlen(id) != ID_DIGITS || id[strspn(id, "0123456789abcdef")])
        return -ENOENT;
    SET_TEXT(entry->record.id, id);
    return read_entry(sandbox_key(id).text, entry, err);
}

/* On the condition of the record's etag, if it has one, which then becomes the new one. */
static int write_entry(struct record *record, enum entry_form form, struct error *err)
{
    json_t *doc = NULL;
    struct etag etag;
    int r;

    if (form != ENTRY_TAKEN) {
        r = record_write(record, &doc, err);
        if (r < 0)
            return r;
    }
    json_t *entry =
        json_pack("{s:s, s:o*, s:I}", "node", form == ENTRY_FREE ? "" : this_host.node, "record",
                  doc, "claimed_ms", (json_int_t)(form == ENTRY_CLAIMED ? clock_date_ms() : 0));
    r = s3_save(this_host.cluster, sandbox_key(record->id).text, entry,
                *record->etag ? record->etag : S3_ANY, &etag, err);
    if (r == -ESTALE)
        return err_set(err, -EXDEV, "another node has just taken the sandbox %s; try again",
                       record->id);
    if (r < 0)
        return r;
    SET_TEXT(record->etag, etag.text);
    return 0;
}

int remote_records_find(const char *id, struct record *record, char holder[NODE_NAME_DIGITS + 1],
                        struct error *err)
{
    AUTO_ENTRY(entry);

    record_done(record);
    int r = load_entry(id, &entry, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (!is_free(&entry) && !is_ours(&entry)) {
        if (holder)
            memcpy(holder, entry.node, sizeof(entry.node));
        return err_set(err, -EXDEV, "the sandbox %s is on another node; ask a gateway", id);
    }
    if (record_exists(&entry.record))
        record_replace(record, &entry.record);
    return 0;
}

/* Copies its saved state to the store. `stored` gets the record that names that copy. */
static int send_saved(const struct record *record, struct record *stored, struct error *err)
{
    const struct saved saved = saved_of(record);
    AUTO_BUFFER struct buffer body = {0};

    record_replace(stored, record);
    int r = record_apply(stored, ON_SEND, err);
    if (r < 0)
        return r;
    stored->is_unsettled = false;
    stored->saved = (struct record_saved){.memory = saved.memory};
    SET_TEXT(stored->saved.archive, saved.folder);
    saved_put_transfer(&body, record);
    return monitor_ask(MONITOR_STORE_SEND, &body, NULL, err);
}

int remote_records_put(struct record *record, struct error *err)
{
    AUTO_RECORD(stored);

    int r = send_saved(record, &stored, err);
    if (r < 0)
        return r;
    record->is_unsettled = true;
    r = storage_local.put(record, true, err);
    if (r < 0)
        return r;
    r = write_entry(&stored, ENTRY_OFFERED, err);
    if (r < 0)
        return r;
    r = storage_local.remove(record, err);
    if (r < 0)
        return r;
    saved_remove(record);
    record_replace(record, &stored);
    return write_entry(record, ENTRY_FREE, err);
}

int remote_records_update(struct record *record, struct error *err)
{
    return write_entry(record, ENTRY_FREE, err);
}

int remote_records_claim(struct record *record, struct error *err)
{
    return write_entry(record, ENTRY_CLAIMED, err);
}

int remote_records_confirm(struct record *record, struct error *err)
{
    return write_entry(record, ENTRY_TAKEN, err);
}

int remote_records_delete(const struct record *record, struct error *err)
{
    /* Not every store can delete on a condition, so this node takes the sandbox first. */
    if (*record->etag) {
        AUTO(record_done) struct record copy = record_copy(record);
        int r = write_entry(&copy, ENTRY_TAKEN, err);
        if (r < 0)
            return r;
    }
    return s3_delete(this_host.cluster, sandbox_key(record->id).text, err);
}

/* The entry names this node, which has no record of the sandbox. */
static int let_go(struct entry *entry, struct error *err)
{
    if (record_exists(&entry->record))
        return write_entry(&entry->record, ENTRY_FREE, err);
    return s3_delete(this_host.cluster, sandbox_key(entry->record.id).text, err);
}

int remote_records_settle(const char *id, struct record *own, struct error *err)
{
    AUTO_ENTRY(entry);

    int r = load_entry(id, &entry, err);
    if (r < 0 && r != -ENOENT)
        return r;
    bool has_entry = r == 0;
    if (!record_exists(own)) {
        if (!has_entry || !is_ours(&entry))
            return 0;
        return let_go(&entry, err);
    }
    if (has_entry && !is_ours(&entry))
        return err_set(err, -EXDEV, "another node has taken it");
    if (record_exists(&entry.record)) {
        r = write_entry(&entry.record, ENTRY_TAKEN, err);
        if (r < 0)
            return r;
    }
    if (!own->is_unsettled)
        return 0;
    own->is_unsettled = false;
    return storage_local.put(own, true, err);
}

int remote_records_load_snapshot(const char *owner, const char *name, struct record *snapshot,
                                 struct error *err)
{
    AUTO_ENTRY(entry);

    record_done(snapshot);
    int r = read_entry(snapshot_key(owner, name).text, &entry, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    record_replace(snapshot, &entry.record);
    return 0;
}

int remote_records_put_snapshot(struct record *snapshot, struct error *err)
{
    AUTO_RECORD(stored);
    json_t *doc = NULL;

    int r = send_saved(snapshot, &stored, err);
    if (r < 0)
        return r;
    r = record_write(&stored, &doc, err);
    if (r < 0)
        return r;
    r = s3_save(this_host.cluster, snapshot_key(stored.owner, stored.name).text,
                json_pack("{s:o}", "record", doc), S3_ANY, NULL, err);
    if (r < 0)
        return r;
    saved_remove(snapshot);
    record_replace(snapshot, &stored);
    return 0;
}

int remote_records_delete_snapshot(const struct record *snapshot, struct error *err)
{
    return s3_delete(this_host.cluster, snapshot_key(snapshot->owner, snapshot->name).text, err);
}

static int mirror_entry(const char *key, const char *etag, struct error *err)
{
    AUTO_ENTRY(entry);
    const struct record *record = &entry.record;
    json_t *doc = NULL;

    int r = read_entry(key, &entry, err);
    if (r < 0) /* it has just gone, or is not for this release to read */
        return r == -ECOMM ? r : 0;
    if (record_exists(record)) {
        r = record_write(record, &doc, err);
        if (r < 0)
            return r;
    }
    /* A drained sandbox is due at once, so that some node wakes it. */
    json_int_t due_ms = record_is_drained(record) ? 1 : record_due_ms(record);
    return db_run(
        "INSERT OR REPLACE INTO remote_records VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?)",
        json_pack("[s, s, s, s, s, s, I, I, o?]", key, etag, entry.node, basename(key),
                  record->owner, record_listed_state(record), (json_int_t)record->started_ms,
                  due_ms, doc),
        NULL, err);
}

static int mirror_prefix(const char *prefix, struct error *err)
{
    json_auto_t *objects = json_object();
    json_auto_t *known = NULL;
    const char *key;
    json_t *value;

    int r = s3_list(this_host.cluster, prefix, objects, err);
    if (r < 0)
        return r;
    r = db_get("SELECT json_group_object(key, etag) AS doc FROM remote_records "
               "WHERE instr(key, ?) = 1",
               json_pack("[s]", prefix), &known, err);
    if (r < 0)
        return r;
    json_object_foreach (known, key, value) {
        if (json_object_get(objects, key))
            continue;
        r = db_run("DELETE FROM remote_records WHERE key = ?", json_pack("[s]", key), NULL, err);
        if (r < 0)
            return r;
    }
    json_object_foreach (objects, key, value) {
        if (json_equal(json_object_get(known, key), json_object_get(value, "etag")))
            continue;
        r = mirror_entry(key, json_get_text(value, "etag", ""), err);
        if (r < 0)
            return r;
    }
    return 0;
}

int remote_records_refresh(enum storage_list list, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    int r = mirror_prefix(list == STORAGE_SANDBOXES ? SANDBOXES : SNAPSHOTS, err);
    pthread_mutex_unlock(&lock);
    return r;
}
