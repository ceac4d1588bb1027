#include "state/remote_records.h"

#include "state/db.h"
#include "state/record.h"
#include "state/saved_state.h"
#include "api/signed_urls.h"
#include "base/clock.h"
#include "cluster/s3.h"

#include <pthread.h>

/* After this long, a node that has not started what it claimed is taken to have died. */
#define CLAIM_MS (INT64_C(15) * 60 * 1000)

static struct s3_key key_of(const json_t *record)
{
    return s3_key(REMOTE_RECORDS_SANDBOXES "%s", record_text(record, "id"));
}

static bool is_free(const json_t *entry)
{
    int64_t claimed_ms = json_get_int(entry, "claimed_ms");

    return !*record_text(entry, "node") || (claimed_ms && claimed_ms + CLAIM_MS < clock_date_ms());
}

static bool is_ours(const json_t *entry)
{
    return str_equal(record_text(entry, "node"), api.node);
}

/* On the condition of the record's "etag", if it has one, which then becomes the new one. */
static int write_entry(json_t *record, const char *node, bool with_record, bool is_claim,
                       struct error *err)
{
    json_t *copy = with_record ? json_deep_copy(record) : NULL;
    struct etag etag;

    json_object_del(copy, "etag");
    json_object_del(copy, "unsettled");
    int r = s3_save(api.cluster, key_of(record).text,
                    json_pack("{s:s, s:o*, s:I}", "node", node, "record", copy, "claimed_ms",
                              (json_int_t)(is_claim ? clock_date_ms() : 0)),
                    json_get_text(record, "etag", S3_ANY), &etag, err);
    if (r == 0)
        json_object_set_new(record, "etag", json_string(etag.text));
    return r == -ESTALE
               ? err_set(err, -EXDEV, "another node has just taken the sandbox %s; try again",
                         record_text(record, "id"))
               : r;
}

/* `ret_record` is the entry's, or one with only the id; and has the "etag". */
static int load_entry(const char *id, json_t **ret_entry, json_t **ret_record, struct error *err)
{
    struct etag etag;

    if (strlen(id) != ID_DIGITS || id[strspn(id, "0123456789abcdef")])
        return -ENOENT;
    int r =
        s3_load(api.cluster, s3_key(REMOTE_RECORDS_SANDBOXES "%s", id).text, ret_entry, &etag, err);
    if (r < 0)
        return r;
    *ret_record =
        json_deep_copy(json_object_get(*ret_entry, "record")) ?: json_pack("{s:s}", "id", id);
    return json_object_set_new(*ret_record, "etag", json_string(etag.text)) < 0
               ? err_set(err, -ENOMEM, "out of memory")
               : 0;
}

int remote_records_find(const char *id, json_t **ret_record, char holder[NODE_NAME_DIGITS + 1],
                        struct error *err)
{
    json_auto_t *entry = NULL;
    json_auto_t *record = NULL;

    *ret_record = NULL;
    int r = load_entry(id, &entry, &record, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (is_free(entry) || is_ours(entry)) {
        *ret_record = json_object_get(entry, "record") ? json_incref(record) : NULL;
        return 0;
    }
    if (holder)
        snprintf(holder, NODE_NAME_DIGITS + 1, "%s", record_text(entry, "node"));
    return err_set(err, -EXDEV, "the sandbox %s is on another node; ask a gateway", id);
}

int remote_records_put(json_t *record, struct error *err)
{
    json_auto_t *stored = json_deep_copy(record);

    json_object_set_new(record, "unsettled", json_true());
    int r = saved_send(stored, err) ?: record_store(record, true, err) ?: write_entry(stored, api.node, true, false, err)
        ?: db_run_durably("DELETE FROM sandboxes WHERE id = ?", json_pack("[s]", record_text(record, "id")), err);
    if (r < 0)
        return r;
    signed_urls_remove_signer(record_text(record, "id"));
    saved_remove(record);
    json_object_clear(record);
    json_object_update(record, stored);
    return remote_records_update(record, err);
}

int remote_records_update(json_t *record, struct error *err)
{
    return write_entry(record, "", true, false, err);
}

int remote_records_claim(json_t *record, struct error *err)
{
    return write_entry(record, api.node, true, true, err);
}

int remote_records_confirm(json_t *record, struct error *err)
{
    return write_entry(record, api.node, false, false, err);
}

int remote_records_delete(const json_t *record, struct error *err)
{
    json_auto_t *copy = json_deep_copy(record);

    /* Not every store can delete on a condition. */
    return (json_object_get(copy, "etag") ? remote_records_confirm(copy, err) : 0)
               ?: s3_delete(api.cluster, key_of(record).text, err);
}

int remote_records_settle(const char *id, json_t *own, struct error *err)
{
    json_auto_t *entry = NULL;
    json_auto_t *record = NULL;

    int r = load_entry(id, &entry, &record, err);
    bool has_record = json_object_get(entry, "record") != NULL;
    if (r < 0 && r != -ENOENT)
        return r;
    if (r == 0 && !is_ours(entry))
        return own ? err_set(err, -EXDEV, "another node has taken it") : 0;
    if (!own)
        return r < 0        ? 0
               : has_record ? remote_records_update(record, err)
                            : s3_delete(api.cluster, key_of(record).text, err);
    if (has_record && (r = remote_records_confirm(record, err)) < 0)
        return r;
    return json_object_del(own, "unsettled") == 0 ? record_store(own, true, err) : 0;
}

static struct s3_key snapshot_key(const char *owner, const char *name)
{
    return s3_key(REMOTE_RECORDS_SNAPSHOTS "%s/%s", owner, name);
}

int remote_records_load_snapshot(const char *owner, const char *name, json_t **ret_snapshot,
                                 struct error *err)
{
    json_auto_t *entry = NULL;

    int r = s3_load(api.cluster, snapshot_key(owner, name).text, &entry, NULL, err);
    *ret_snapshot = r < 0 ? NULL : json_incref(json_object_get(entry, "record"));
    return r == -ENOENT ? 0 : r;
}

int remote_records_put_snapshot(json_t *snapshot, struct error *err)
{
    json_auto_t *stored = json_deep_copy(snapshot);

    int r =
        saved_send(stored, err)
            ?: s3_save(api.cluster,
                       snapshot_key(record_text(stored, "owner"), record_text(stored, "name")).text,
                       json_pack("{s:O}", "record", stored), S3_ANY, NULL, err);
    if (r == 0)
        saved_remove(snapshot);
    return r;
}

int remote_records_delete_snapshot(const json_t *snapshot, struct error *err)
{
    return s3_delete(
        api.cluster,
        snapshot_key(record_text(snapshot, "owner"), record_text(snapshot, "name")).text, err);
}

static int mirror(const char *key, const char *etag, struct error *err)
{
    json_auto_t *entry = NULL;

    int r = s3_load(api.cluster, key, &entry, NULL, err);
    if (r < 0) /* it has just gone, or is not for this release to read */
        return r == -ECOMM ? r : 0;
    json_t *record = json_object_get(entry, "record");
    /* To its owner, one that a drain has paused is running. */
    if (record_is_moved(record))
        json_object_update_new(record, json_pack("{s:s, s:I}", "state", "running", "end_ms",
                                                 json_get_int(record, "moved_end_ms")));
    return db_run(
        "INSERT OR REPLACE INTO remote_records VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, 0), ?)",
        json_pack("[s, s, s, s, s, s, I, I, O?]", key, etag, record_text(entry, "node"),
                  basename(key), record_text(record, "owner"), record_text(record, "state"),
                  json_get_int(record, "started_ms"),
                  (json_int_t)(record_is_moved(record) ? 1 : record_due_ms(record)), record),
        NULL, err);
}

int remote_records_refresh(const char *prefix, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    json_auto_t *objects = json_object();
    json_auto_t *known = NULL;
    const char *key;
    json_t *value;

    pthread_mutex_lock(&lock);
    int r =
        s3_list(api.cluster, prefix, objects, err)
            ?: db_run(
                   "SELECT json_group_object(key, etag) AS doc FROM remote_records WHERE instr(key, ?) = 1",
                   json_pack("[s]", prefix), &known, err);
    json_object_foreach (json_array_get(known, 0), key, value) {
        if (json_equal(value, json_object_get(json_object_get(objects, key), "etag")))
            json_object_del(objects, key);
        else if (r == 0 && !json_object_get(objects, key))
            r = db_run("DELETE FROM remote_records WHERE key = ?", json_pack("[s]", key), NULL,
                       err);
    }
    json_object_foreach (objects, key, value)
        r = r ?: mirror(key, record_text(value, "etag"), err);
    pthread_mutex_unlock(&lock);
    return r;
}
