#include "api/keys.h"

#include "api/console_sessions.h"
#include "api/fields.h"
#include "base/io.h"

#define KEY_PREFIX "e2b_" /* which older SDKs insist on */
#define KEY_DIGITS 40

static int refuse_stranger(const struct http_head *request, const char *key, struct error *err)
{
    if (!key && http_get(request, "Authorization"))
        return err_set(err, -ENOKEY,
                       "the API key goes in the header X-API-Key, and not in Authorization");
    if (!key || !*key)
        return err_set(err, -ENOKEY,
                       "the API key is missing; send it as the header X-API-Key. On the server's "
                       "host, 'cloche key create NAME' or 'cloche env' makes one");
    if (!str_starts(key, KEY_PREFIX) || strlen(key) != strlen(KEY_PREFIX) + KEY_DIGITS)
        return err_set(err, -ENOKEY,
                       "the API key is malformed: one is " KEY_PREFIX " and %d hexadecimal digits, "
                       "with no quotes or other words",
                       KEY_DIGITS);
    return err_set(err, -ENOKEY,
                   "the API key is unknown: it has been revoked, or is another server's. On this "
                   "server's host, 'cloche key create NAME' or 'cloche env' makes one");
}

int keys_authenticate(struct client *client, struct error *err)
{
    const char *key = http_get(&client->link.reader.head, "X-API-Key");
    json_auto_t *found = NULL;

    if (key) {
        client->credential.key = digest_of(key, strlen(key));
        int r = storage->find_key(client->credential.key.text, &found, err);
        if (r < 0)
            return r;
    }
    client->sees_all = client->is_operator && !key;
    client->may_act = json_get_int(found, "approver") == 0;
    client->may_approve = client->sees_all || !client->may_act;
    if (!found && !client->sees_all)
        return refuse_stranger(&client->link.reader.head, key, err);
    SET_TEXT(client->owner, json_get_text(found, "owner", DEFAULT_OWNER));
    return 0;
}

static json_t *url_for_clients(void)
{
    if (api.is_behind_gateways)
        return json_sprintf("https://%s", api.domain);
    if (*api.address)
        return json_sprintf("%s://%s", api_scheme(), api.address);
    return json_null();
}

int keys_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"owner", JSON_STRING}, {"maxSandboxes", JSON_INTEGER}, {"approver", JSON_TRUE}, {0}};
    char key[sizeof(KEY_PREFIX) + KEY_DIGITS] = KEY_PREFIX;

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    const char *owner = json_get_text(client->body, "owner", DEFAULT_OWNER);
    if (!is_plain_name(owner))
        return err_set(err, -EINVAL,
                       "an owner's name has up to %d lower-case letters, digits, - and _",
                       OWNER_MAX);
    if (random_hex(key + strlen(KEY_PREFIX), KEY_DIGITS + 1) < 0)
        return err_sys(err, "draw a key");
    bool is_approver = json_is_true(json_object_get(client->body, "approver"));
    r = storage->add_key(digest_of(key, strlen(key)).text, owner, is_approver,
                         json_object_get(client->body, "maxSandboxes"), err);
    if (r < 0)
        return r;
    return client_answer(client, 201,
                         json_pack("{s:s, s:s, s:o, s:s}", "key", key, "owner", owner, "url",
                                   url_for_clients(), "domain", api.domain));
}

int keys_list(struct client *client, struct error *err)
{
    json_auto_t *owners = NULL;

    int r = storage->list_owners(&owners, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, json_incref(owners));
}

int keys_revoke(struct client *client, struct error *err)
{
    int r = storage->remove_owner(client->id, err);

    if (r == -ENOENT)
        return err_set(err, r, "there is no owner '%s'; 'cloche key ls' lists them", client->id);
    if (r < 0)
        return r;
    r = console_sessions_end_owners(client->id, err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}
