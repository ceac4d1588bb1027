#include "state/remote_passes.h"

#include "base/json.h"
#include "cluster/s3.h"

#define PASSES "passes/"

int remote_passes_add(const char *name, json_t *pass, struct error *err)
{
    return s3_save(this_host.cluster, s3_key(PASSES "%s", name).text, json_deep_copy(pass), S3_ANY,
                   NULL, err);
}

static int load(const char *name, json_t **ret_pass, struct etag *ret_etag, struct error *err)
{
    json_auto_t *pass = NULL;

    *ret_pass = NULL;
    int r = s3_load(this_host.cluster, s3_key(PASSES "%s", name).text, &pass, ret_etag, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (!json_object_get(pass, "taken"))
        *ret_pass = json_incref(pass);
    return 0;
}

/* Nothing is cached, so a sign-out holds on every node as soon as it is answered. */
int remote_passes_find(const char *name, json_t **ret_pass, struct error *err)
{
    return load(name, ret_pass, NULL, err);
}

/* A deletion cannot be conditional, so a write decides which node gets it. */
int remote_passes_take(const char *name, json_t **ret_pass, struct error *err)
{
    const struct s3_key key = s3_key(PASSES "%s", name);
    json_auto_t *pass = NULL;
    struct error ignored; /* what is left is no pass, and is trimmed in time */
    struct etag etag;

    *ret_pass = NULL;
    int r = load(name, &pass, &etag, err);
    if (r < 0 || !pass)
        return r;
    r = s3_save(this_host.cluster, key.text, json_pack("{s:b}", "taken", true), etag.text, NULL,
                err);
    if (r < 0)
        return r == -ESTALE ? 0 : r;
    s3_delete(this_host.cluster, key.text, &ignored);
    *ret_pass = json_incref(pass);
    return 0;
}

static const char *oldest_of(json_t *objects)
{
    json_int_t oldest_ms = INT64_MAX;
    const char *key, *oldest = NULL;
    json_t *facts;

    json_object_foreach (objects, key, facts) {
        if (!oldest || json_get_int(facts, "modified_ms") < oldest_ms) {
            oldest_ms = json_get_int(facts, "modified_ms");
            oldest = key;
        }
    }
    return oldest;
}

int remote_passes_trim(const char *prefix, size_t kept, struct error *err)
{
    json_auto_t *objects = json_object();

    int r = s3_list(this_host.cluster, s3_key(PASSES "%s", prefix).text, objects, err);
    if (r < 0)
        return r;
    while (json_object_size(objects) > kept) {
        const char *key =
            kept ? oldest_of(objects) : json_object_iter_key(json_object_iter(objects));
        r = s3_delete(this_host.cluster, key, err);
        if (r < 0)
            return r;
        json_object_del(objects, key);
    }
    return 0;
}
