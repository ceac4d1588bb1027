#include "api/shared_keys.h"

#include "base/clock.h"
#include "cluster/s3.h"

#include <pthread.h>

#define KEYS "keys/"
#define OWNERS "owners/"
#define REMEMBERED_MS 5000

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *remembered; /* by hash; all are forgotten together */
static uint64_t forget_at_ms;

int shared_keys_find(const char *hash, json_t **ret_key, struct error *err)
{
    pthread_mutex_lock(&lock);
    remembered = remembered ?: json_object();
    if (clock_ms() >= forget_at_ms) {
        json_object_clear(remembered);
        forget_at_ms = clock_ms() + REMEMBERED_MS;
    }
    *ret_key = json_deep_copy(json_object_get(remembered, hash));
    pthread_mutex_unlock(&lock);
    if (*ret_key)
        return 0;

    int r = s3_load(api.cluster, s3_key(KEYS "%s", hash).text, ret_key, NULL, err);
    pthread_mutex_lock(&lock);
    if (r == 0)
        json_object_set_new(remembered, hash, json_deep_copy(*ret_key));
    pthread_mutex_unlock(&lock);
    return r == -ENOENT ? 0 : r;
}

int shared_keys_add(const char *hash, const char *owner, bool is_approver, struct error *err)
{
    /* In this order, so that no key works that could not be revoked. */
    return s3_save(api.cluster, s3_key(OWNERS "%s/%s", owner, hash).text, json_object(), S3_ANY,
                   NULL, err)
               ?: s3_save(api.cluster, s3_key(KEYS "%s", hash).text,
                          json_pack("{s:s, s:i}", "owner", owner, "approver", is_approver), S3_ANY,
                          NULL, err);
}

int shared_keys_list(json_t *owners, struct error *err)
{
    json_auto_t *objects = json_object();
    json_auto_t *counts = json_object();
    const char *key;
    json_t *value;

    int r = s3_list(api.cluster, OWNERS, objects, err);
    json_object_foreach (objects, key, value) {
        const char *owner = key + strlen(OWNERS);
        size_t len = strcspn(owner, "/");
        json_object_setn_new(
            counts, owner, len,
            json_integer(json_integer_value(json_object_getn(counts, owner, len)) + 1));
    }
    json_object_foreach (counts, key, value)
        json_array_append_new(
            owners, json_pack("{s:s, s:n, s:O}", "owner", key, "maxSandboxes", "keys", value));
    return r;
}

int shared_keys_revoke(const char *owner, struct error *err)
{
    json_auto_t *objects = json_object();
    const char *key;
    json_t *facts;

    int r = s3_list(api.cluster, s3_key(OWNERS "%s/", owner).text, objects, err);
    json_object_foreach (objects, key, facts)
        r = r ?: s3_delete(api.cluster, s3_key(KEYS "%s", basename(key)).text, err) ?: s3_delete(api.cluster, key, err);
    return r ?: json_object_size(objects) == 0 ? -ENOENT : 0;
}
