#include "api/keys.h"

#include "state/db.h"
#include "api/fields.h"
#include "api/shared_keys.h"
#include "base/digest.h"
#include "base/io.h"
#include "cluster/config.h"

#include <nettle/memops.h>

#define KEY_PREFIX "e2b_" /* which older SDKs insist on */
#define KEY_DIGITS 40
#define KEYS_PER_OWNER 10000 /* after that, the oldest stop working */

bool tokens_equal(const char *given, const char *expected)
{
    return *expected && strlen(given) == strlen(expected) &&
           memeql_sec(given, expected, strlen(expected));
}

bool is_plain_name(const char *name)
{
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");

    return len > 0 && len <= OWNER_MAX && !name[len];
}

static int find_key(const char *hash, json_t **ret_key, struct error *err)
{
    if (api.cluster)
        return shared_keys_find(hash, ret_key, err);
    return db_get("SELECT json_object('owner', owner, 'approver', approver) AS doc FROM keys "
                  "WHERE hash = ?",
                  json_pack("[s]", hash), ret_key, err);
}

int keys_authenticate(struct client *client, struct error *err)
{
    const char *key = http_get(&client->link.reader.head, "X-API-Key");
    const struct digest_hex hash = digest_of(key ?: "", strlen(key ?: ""));
    json_auto_t *found = NULL;

    int r = key ? find_key(hash.text, &found, err) : 0;
    if (r < 0)
        return r;
    client->sees_all = client->is_operator && !key;
    client->is_approver = json_get_int(found, "approver") != 0;
    if (!found && !client->sees_all)
        return err_set(err, -ENOKEY,
                       "the API key is missing or unknown; get one with: eval \"$(cloche env)\"");
    snprintf(client->owner, sizeof(client->owner), "%s",
             json_get_text(found, "owner", DEFAULT_OWNER));
    return 0;
}

const char *keys_scope(const struct client *client)
{
    return client->sees_all ? NULL : client->owner;
}

static int add_key(const char *hash, const char *owner, bool is_approver, json_t *quota,
                   struct error *err)
{
    int r = db_run(
        "INSERT INTO owners VALUES (?1, ?2) ON CONFLICT DO UPDATE SET max_sandboxes = ifnull(?2, max_sandboxes)",
        json_pack("[s, O?]", owner, quota), NULL, err);

    if (r == 0)
        r = db_run(
            "DELETE FROM keys WHERE rowid IN (SELECT rowid FROM keys WHERE owner = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            json_pack("[s, i]", owner, KEYS_PER_OWNER - 1), NULL, err);
    return r
               ?: db_run_durably("INSERT INTO keys VALUES (?, ?, ?)",
                                 json_pack("[s, s, b]", hash, owner, is_approver), err);
}

int keys_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"owner", JSON_STRING}, {"maxSandboxes", JSON_INTEGER}, {"approver", JSON_TRUE}, {0}};
    const char *owner = json_get_text(client->body, "owner", DEFAULT_OWNER);
    char key[sizeof(KEY_PREFIX) + KEY_DIGITS] = KEY_PREFIX;

    int r = fields_check(client->body, fields, "", err);
    if (r == 0 && !is_plain_name(owner))
        return err_set(err, -EINVAL,
                       "an owner's name has up to %d lower-case letters, digits, - and _",
                       OWNER_MAX);
    if (r == 0 && random_hex(key + strlen(KEY_PREFIX), KEY_DIGITS + 1) < 0)
        return err_sys(err, "draw a key");
    const struct digest_hex hash = digest_of(key, strlen(key));
    bool is_approver = json_is_true(json_object_get(client->body, "approver"));
    json_t *quota = json_object_get(client->body, "maxSandboxes");
    if (r == 0 && api.cluster && quota)
        return err_set(
            err, -ENOTSUP,
            "a cluster's nodes keep no common count, so its keys have no quota; leave out --max-sandboxes");
    if (r == 0)
        r = api.cluster ? shared_keys_add(hash.text, owner, is_approver, err)
                        : add_key(hash.text, owner, is_approver, quota, err);
    if (r == 0)
        http_link_answer(&client->link, 201,
                         json_pack("{s:s, s:s, s:o, s:s}", "key", key, "owner", owner, "url",
                                   api.cluster    ? json_sprintf("https://%s", api.domain)
                                   : *api.address ? json_sprintf("http://%s", api.address)
                                                  : json_null(),
                                   "domain", api.domain),
                         "");
    return r;
}

int keys_list(struct client *client, struct error *err)
{
    json_auto_t *owners = api.cluster ? json_array() : NULL;

    int r =
        api.cluster
            ? shared_keys_list(owners, err)
            : db_run(
                  "SELECT json_object('owner', name, 'maxSandboxes', max_sandboxes, 'keys', "
                  "(SELECT count(*) FROM keys WHERE owner = name)) AS doc FROM owners ORDER BY name",
                  json_array(), &owners, err);
    if (r == 0)
        http_link_answer(&client->link, 200, json_incref(owners), "");
    return r;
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

int keys_revoke(struct client *client, struct error *err)
{
    int r = api.cluster ? shared_keys_revoke(client->id, err) : remove_owner(client->id, err);

    if (r == -ENOENT)
        return err_set(err, r, "there is no owner '%s'; 'cloche key ls' lists them", client->id);
    if (r == 0)
        http_link_answer(&client->link, 204, NULL, "");
    return r;
}
