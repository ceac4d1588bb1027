#include "state/stored_secrets.h"

#include "state/db.h"

void stored_secret_done(struct stored_secret *secret)
{
    json_decref(secret->metadata);
    json_decref(secret->seal);
    *secret = (struct stored_secret){0};
}

bool stored_secret_is_randomized(const struct stored_secret *secret)
{
    return str_starts(secret->reference, SECRET_RANDOM_PREFIX);
}

int stored_secret_read(const json_t *doc, struct stored_secret *secret, struct error *err)
{
    const char *owner, *name, *id, *reference, *etag = "";
    json_int_t revision, created_ms, updated_ms;
    json_t *metadata, *seal;

    stored_secret_done(secret);
    if (json_unpack((json_t *)doc, "{s:s, s:s, s:s, s:s, s:I, s:I, s:I, s:o, s:o, s?s}", "owner",
                    &owner, "name", &name, "id", &id, "reference", &reference, "revision",
                    &revision, "created_ms", &created_ms, "updated_ms", &updated_ms, "metadata",
                    &metadata, "seal", &seal, "etag", &etag) < 0 ||
        !*name || revision < 1 || revision == INT64_MAX || !json_is_object(metadata) ||
        !json_is_string(seal))
        return err_set(err, -EIO, "the stored secret %.128s is damaged, or is from a later release",
                       json_get_text(doc, "name", ""));
    *secret = (struct stored_secret){
        .revision = revision,
        .created_ms = created_ms,
        .updated_ms = updated_ms,
        .metadata = json_incref(metadata),
        .seal = json_incref(seal),
    };
    SET_TEXT(secret->owner, owner);
    SET_TEXT(secret->name, name);
    SET_TEXT(secret->id, id);
    SET_TEXT(secret->reference, reference);
    SET_TEXT(secret->etag, etag);
    return 0;
}

json_t *stored_secret_write(const struct stored_secret *secret)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:I, s:I, s:I, s:O, s:O}", "owner", secret->owner,
                     "name", secret->name, "id", secret->id, "reference", secret->reference,
                     "revision", (json_int_t)secret->revision, "created_ms",
                     (json_int_t)secret->created_ms, "updated_ms", (json_int_t)secret->updated_ms,
                     "metadata", secret->metadata, "seal", secret->seal);
}

static int load(const char *sql, const char *owner, const char *key, struct stored_secret *secret,
                struct error *err)
{
    json_auto_t *doc = NULL;

    stored_secret_done(secret);
    int r = db_get(sql, json_pack("[s, s]", owner, key), &doc, err);
    if (r < 0 || !doc)
        return r;
    return stored_secret_read(doc, secret, err);
}

int stored_secret_find(const char *owner, const char *name_or_id, struct stored_secret *secret,
                       struct error *err)
{
    return load("SELECT doc FROM secrets WHERE owner = ? AND lower(?) IN (name, id)", owner,
                name_or_id, secret, err);
}

int stored_secret_resolve(const char *owner, const char *reference, struct stored_secret *secret,
                          struct error *err)
{
    return load("SELECT doc FROM secrets WHERE owner = ? AND reference = lower(?)", owner,
                reference, secret, err);
}

int stored_secret_put(const struct stored_secret *secret, struct error *err)
{
    return db_run_and_erase("INSERT OR REPLACE INTO secrets VALUES (?, ?, ?, ?, ?)",
                            json_pack("[s, s, s, s, o]", secret->owner, secret->name, secret->id,
                                      secret->reference, stored_secret_write(secret)),
                            err);
}

int stored_secret_remove(const struct stored_secret *secret, struct error *err)
{
    return db_run_and_erase("DELETE FROM secrets WHERE owner = ? AND name = ?",
                            json_pack("[s, s]", secret->owner, secret->name), err);
}
