/* The storage of a cluster's node. What runs on the node is kept as a single server keeps it, and
 * the rest is in the store. There keys/HASH says whose a key is, and owners/OWNER/HASH lists them.
 */
#include "state/storage.h"

#include "base/clock.h"
#include "cluster/catalog_names.h"
#include "cluster/saved_transfer.h"
#include "state/remote_logs.h"
#include "state/remote_passes.h"
#include "state/remote_records.h"
#include "state/remote_secrets.h"
#include "state/saved_state.h"
#include "wire/monitor_link.h"

#include <pthread.h>

#define KEYS "keys/"
#define OWNERS "owners/"
#define KEYS_CACHED_MS 5000

static int find_elsewhere(const char *id, struct record *record, struct error *err)
{
    return remote_records_find(id, record, NULL, err);
}

static int put(struct record *record, bool durably, struct error *err)
{
    if (record_is_in_store(record))
        return remote_records_update(record, err);
    return storage_local.put(record, durably, err);
}

static int remove_record(const struct record *record, struct error *err)
{
    if (record_is_in_store(record) || record->is_unsettled) {
        int r = remote_records_delete(record, err);
        if (r < 0)
            return r;
    }
    return storage_local.remove(record, err);
}

/* A task's log ties its sandboxes and snapshots to their node, and so does a mount. A hibernated
 * sandbox stays there as a running one does. */
static bool wants(const struct record *record)
{
    return *record->saved.folder && !record_is_hibernated(record) && !*record->task &&
           !record->mounts;
}

/* Its log goes first, so that whichever node takes the sandbox finds that whole. */
static int hand_over(struct record *record, struct error *err)
{
    struct error ignored; /* the next sweep finds that the sandbox has left */

    int r = remote_logs_send(record->id, err);
    if (r < 0)
        return r;
    r = remote_records_put(record, err);
    if (record_is_in_store(record))
        sandbox_log_set_ended(&this_host.home, record->id, true, &ignored);
    return r;
}

static int fetch_archive(const char *archive, const struct record *record, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    saved_put_transfer(&body, record);
    buffer_put_str(&body, archive);
    return monitor_ask(MONITOR_STORE_FETCH, &body, NULL, err);
}

static void remove_archive(const char *archive)
{
    struct error ignored; /* `cloche gc --cluster` takes what is left */

    saved_transfer_delete(this_host.cluster, archive, &ignored);
}

static int load_snapshot(const char *owner, const char *name, struct record *snapshot,
                         struct error *err)
{
    int r = storage_local.load_snapshot(owner, name, snapshot, err);

    if (r < 0 || record_exists(snapshot) || !is_plain_name(name))
        return r;
    return remote_records_load_snapshot(owner, name, snapshot, err);
}

static int put_snapshot(struct record *snapshot, struct error *err)
{
    if (wants(snapshot))
        return remote_records_put_snapshot(snapshot, err);
    return storage_local.put_snapshot(snapshot, err);
}

static int remove_snapshot(const struct record *snapshot, struct error *err)
{
    if (record_is_in_store(snapshot))
        return remote_records_delete_snapshot(snapshot, err);
    return storage_local.remove_snapshot(snapshot, err);
}

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *cached_keys; /* by hash; all are forgotten together */
static uint64_t cache_ends_ms;

static json_t *find_cached_key(const char *hash)
{
    pthread_mutex_lock(&cache_lock);
    if (clock_ms() >= cache_ends_ms) {
        json_decref(cached_keys);
        cached_keys = json_object();
        cache_ends_ms = clock_ms() + KEYS_CACHED_MS;
    }
    json_t *key = json_deep_copy(json_object_get(cached_keys, hash));
    pthread_mutex_unlock(&cache_lock);
    return key;
}

static int find_key(const char *hash, json_t **ret_key, struct error *err)
{
    *ret_key = find_cached_key(hash);
    if (*ret_key)
        return 0;
    int r = s3_load(this_host.cluster, s3_key(KEYS "%s", hash).text, ret_key, NULL, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    pthread_mutex_lock(&cache_lock);
    json_object_set_new(cached_keys, hash, json_deep_copy(*ret_key));
    pthread_mutex_unlock(&cache_lock);
    return 0;
}

static int add_key(const char *hash, const char *owner, bool is_approver, json_t *quota,
                   struct error *err)
{
    if (quota)
        return err_set(err, -ENOTSUP,
                       "a cluster's nodes keep no common count, so its keys have no quota; "
                       "leave out --max-sandboxes");
    /* The owner's entry comes first, so that no key works that could not be revoked. */
    int r = s3_save(this_host.cluster, s3_key(OWNERS "%s/%s", owner, hash).text, json_object(),
                    S3_ANY, NULL, err);
    if (r < 0)
        return r;
    return s3_save(this_host.cluster, s3_key(KEYS "%s", hash).text,
                   json_pack("{s:s, s:i}", "owner", owner, "approver", is_approver), S3_ANY, NULL,
                   err);
}

static int list_owners(json_t **ret_owners, struct error *err)
{
    json_auto_t *objects = json_object();
    json_auto_t *counts = json_object();
    const char *key;
    json_t *value;

    int r = s3_list(this_host.cluster, OWNERS, objects, err);
    if (r < 0)
        return r;
    json_object_foreach (objects, key, value) {
        const char *owner = key + strlen(OWNERS);
        size_t len = strcspn(owner, "/");
        json_int_t count = json_integer_value(json_object_getn(counts, owner, len));
        json_object_setn_new(counts, owner, len, json_integer(count + 1));
    }
    *ret_owners = json_array();
    json_object_foreach (counts, key, value)
        json_array_append_new(
            *ret_owners, json_pack("{s:s, s:n, s:O}", "owner", key, "maxSandboxes", "keys", value));
    return 0;
}

static int remove_owner(const char *owner, struct error *err)
{
    json_auto_t *objects = json_object();
    const char *key;
    json_t *facts;

    int r = s3_list(this_host.cluster, s3_key(OWNERS "%s/", owner).text, objects, err);
    if (r < 0)
        return r;
    if (json_object_size(objects) == 0)
        return -ENOENT;
    json_object_foreach (objects, key, facts) {
        r = s3_delete(this_host.cluster, s3_key(KEYS "%s", basename(key)).text, err);
        if (r < 0)
            return r;
        r = s3_delete(this_host.cluster, key, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int pull_templates(struct error *err)
{
    return monitor_ask_about(MONITOR_STORE_PULL, "", NULL, err);
}

static json_t *pulled_etags; /* by name, under `cache_lock` */

static bool is_pulled(const char *name, const struct etag *etag)
{
    pthread_mutex_lock(&cache_lock);
    bool is_same = str_equal(json_get_text(pulled_etags, name, S3_ABSENT), etag->text);
    pthread_mutex_unlock(&cache_lock);
    return is_same;
}

static void note_pulled(const char *name, const struct etag *etag)
{
    pthread_mutex_lock(&cache_lock);
    pulled_etags = pulled_etags ?: json_object();
    if (*etag->text)
        json_object_set_new(pulled_etags, name, json_string(etag->text));
    else
        json_object_del(pulled_etags, name);
    pthread_mutex_unlock(&cache_lock);
}

static int pull_template(const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer unused = {0};
    struct etag etag = {S3_ABSENT};
    int64_t date_ms;

    int r = s3_get(this_host.cluster, catalog_key(name).text, 0, &unused, &etag, err);
    if (r < 0 && r != -ENOENT)
        return r;
    bool is_here = template_date(&this_host.home, name, &date_ms, err) == 0;
    if (is_here == (r == 0) && is_pulled(name, &etag))
        return 0;
    r = monitor_ask_about(MONITOR_STORE_PULL, name, NULL, err);
    if (r < 0)
        return r;
    note_pulled(name, &etag);
    return 0;
}

const struct storage storage_cluster = {
    .is_shared = true,
    .find_elsewhere = find_elsewhere,
    .put = put,
    .remove = remove_record,
    .refresh = remote_records_refresh,
    .wants = wants,
    .hand_over = hand_over,
    .claim = remote_records_claim,
    .confirm = remote_records_confirm,
    .fetch_archive = fetch_archive,
    .remove_archive = remove_archive,
    .load_snapshot = load_snapshot,
    .put_snapshot = put_snapshot,
    .remove_snapshot = remove_snapshot,
    .find_key = find_key,
    .add_key = add_key,
    .list_owners = list_owners,
    .remove_owner = remove_owner,
    .add_pass = remote_passes_add,
    .find_pass = remote_passes_find,
    .take_pass = remote_passes_take,
    .trim_passes = remote_passes_trim,
    .refresh_secrets = remote_secrets_refresh,
    .put_secret = remote_secrets_put,
    .remove_secret = remote_secrets_remove,
    .pull_templates = pull_templates,
    .pull_template = pull_template,
};
