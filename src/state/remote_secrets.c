#include "state/remote_secrets.h"

#include "cluster/s3.h"
#include "state/db.h"
#include "state/hold.h"
#include "state/storage.h"
#include "state/telemetry.h"

static struct s3_key key_of(const char *owner, const char *name)
{
    return s3_key("values/%s/%s", owner, name);
}

int remote_secrets_init(struct error *err)
{
    return db_run("CREATE TEMP TABLE secrets (owner TEXT, name TEXT, id TEXT, reference TEXT, "
                  "doc TEXT, PRIMARY KEY (owner, name))",
                  json_array(), NULL, err);
}

static int forget(const char *owner, const char *name, struct error *err)
{
    return db_run("DELETE FROM secrets WHERE owner = ? AND name = ?",
                  json_pack("[s, s]", owner, name), NULL, err);
}

int remote_secrets_forget_all(struct error *err)
{
    return db_run("DELETE FROM temp.secrets", json_array(), NULL, err);
}

static int copy_entry(const char *owner, const char *name, struct error *err)
{
    AUTO_STORED_SECRET(secret);
    json_auto_t *doc = NULL;
    struct etag etag;

    int r = s3_load(this_host.cluster, key_of(owner, name).text, &doc, &etag, err);
    if (r == 0)
        r = stored_secret_read(doc, &secret, err);
    if (r == -ECOMM)
        return r;
    if (r < 0) { /* it has just gone, or is not for this release to read */
        if (r != -ENOENT)
            telemetry_trouble(NULL, err->text);
        return forget(owner, name, err);
    }
    json_object_set_new(doc, "etag", json_string(etag.text));
    return db_run("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?, ?)",
                  json_pack("[s, s, s, s, O]", owner, name, secret.id, secret.reference, doc), NULL,
                  err);
}

int remote_secrets_refresh(const char *owner, struct error *err)
{
    const struct s3_key prefix = key_of(owner, "");
    json_auto_t *objects = json_object();
    json_auto_t *known = NULL; /* each name's etag */
    const char *key;
    json_t *value;
    AUTO_HOLD(hold);

    hold_key(&hold, prefix.text); /* or an older list could undo a newer one */
    int r = s3_list(this_host.cluster, prefix.text, objects, err);
    if (r < 0)
        return r;
    r = db_get("SELECT json_group_object(name, doc ->> 'etag') AS doc FROM secrets WHERE owner = ?",
               json_pack("[s]", owner), &known, err);
    if (r < 0)
        return r;
    json_object_foreach (known, key, value) {
        r = json_object_get(objects, key_of(owner, key).text) ? 0 : forget(owner, key, err);
        if (r < 0)
            return r;
    }
    json_object_foreach (objects, key, value) {
        if (json_equal(json_object_get(known, basename(key)), json_object_get(value, "etag")))
            continue;
        r = copy_entry(owner, basename(key), err);
        if (r < 0)
            return r;
    }
    return 0;
}

int remote_secrets_put(const struct stored_secret *secret, struct error *err)
{
    int r =
        s3_save(this_host.cluster, key_of(secret->owner, secret->name).text,
                stored_secret_write(secret), *secret->etag ? secret->etag : S3_ABSENT, NULL, err);
    if (r < 0)
        return r;
    return remote_secrets_refresh(secret->owner, err);
}

int remote_secrets_remove(const struct stored_secret *secret, struct error *err)
{
    int r = s3_delete(this_host.cluster, key_of(secret->owner, secret->name).text, err);
    if (r < 0)
        return r;
    return remote_secrets_refresh(secret->owner, err);
}
