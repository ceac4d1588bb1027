#include "api/secret_routes.h"

#include "api/fields.h"
#include "api/lists.h"
#include "api/query.h"
#include "base/clock.h"
#include "base/io.h"
#include "policy/secret.h"
#include "state/db.h"
#include "state/keyrings.h"
#include "state/rotation.h"

#include <ctype.h>

#define SECRETS_PER_OWNER 1000
#define RANDOM_DIGITS 48
#define WRITE_TRIES 8
#define METADATA_MAX_BYTES (16 * KIB) /* as JSON, which holds the 8 KiB that E2B allows */

/* The operator can name any owner. */
static int choose_owner(struct client *client, struct error *err)
{
    AUTO_FREE char *owner = query_text(client, "owner");

    if (!owner)
        return 0;
    if (!client->sees_all)
        return err_set(err, -EPERM, "a key has only its own owner's secrets; leave out \"owner\"");
    if (!is_plain_name(owner))
        return err_set(err, -EINVAL, "that is no owner's name; 'cloche key ls' lists them");
    SET_TEXT(client->owner, owner);
    return 0;
}

static int begin(struct client *client, const struct field *fields, struct error *err)
{
    int r = fields_check(client->body, fields ?: &(struct field){0}, "", err);
    if (r < 0)
        return r;
    r = fields_check_texts(json_object_get(client->body, "metadata"), "metadata",
                           METADATA_MAX_BYTES, err);
    if (r < 0)
        return r;
    r = choose_owner(client, err);
    if (r < 0)
        return r;
    return storage->refresh_secrets(client->owner, err);
}

/* One change at a time for each owner. */
static void hold_secrets(const struct client *client, struct hold *hold)
{
    char key[sizeof("secrets of ") + OWNER_MAX];

    snprintf(key, sizeof(key), "secrets of %s", client->owner);
    hold_key(hold, key);
}

static int find(const struct client *client, struct stored_secret *secret, struct error *err)
{
    int r = stored_secret_find(client->owner, client->id, secret, err);

    if (r < 0 || *secret->name)
        return r;
    return err_set(err, -ENOENT, "that secret was not found; 'cloche secret ls' lists them");
}

static json_t *view(const struct stored_secret *secret, bool with_placeholder)
{
    json_t *placeholder =
        with_placeholder ? json_sprintf("${e2b.secrets.%s}", secret->reference) : NULL;

    return json_pack("{s:s, s:s, s:I, s:O, s:s, s:s, s:b, s:o*}", "secretID", secret->id, "name",
                     secret->name, "currentVersion", (json_int_t)secret->revision, "metadata",
                     secret->metadata, "createdAt", clock_format(secret->created_ms).text,
                     "updatedAt", clock_format(secret->updated_ms).text, "randomizedPlaceholder",
                     stored_secret_is_randomized(secret), "placeholder", placeholder);
}

/* The name is not quoted, since it may be a value in the wrong place. */
static int set_name(struct stored_secret *secret, const char *name, struct error *err)
{
    size_t len = 0;

    for (; len < SECRET_NAME_MAX &&
           (isalnum((uint8_t)name[len]) || name[len] == '-' || name[len] == '_');
         len++)
        secret->name[len] = (char)tolower((uint8_t)name[len]);
    if (len == 0 || name[len] || str_starts(secret->name, SECRET_ID_PREFIX))
        return err_set(err, -EINVAL,
                       "a secret's name has up to %d letters, digits, - and _, and does not begin "
                       "with " SECRET_ID_PREFIX,
                       SECRET_NAME_MAX);
    return 0;
}

static int draw_identity(struct stored_secret *secret, bool is_randomized, struct error *err)
{
    char *digits = stpcpy(secret->id, SECRET_ID_PREFIX);

    if (random_hex(digits, sizeof(secret->id) - strlen(SECRET_ID_PREFIX)) < 0)
        return err_sys(err, "draw an id");
    if (!is_randomized) {
        snprintf(secret->reference, sizeof(secret->reference), "%s", secret->name);
        return 0;
    }
    digits = stpcpy(secret->reference, SECRET_RANDOM_PREFIX);
    if (random_hex(digits, RANDOM_DIGITS + 1) < 0)
        return err_sys(err, "draw a placeholder");
    return 0;
}

/* White space at its ends is dropped. A server would drop it from a header, and an echo of what is
 * left would not be masked. */
static int seal_given_value(const struct client *client, json_t **ret_seal, struct error *err)
{
    const char *given = json_get_text(client->body, "value", NULL);

    if (!given)
        return err_set(err, -EINVAL, "give the secret's \"value\"");
    given += strspn(given, " \t\r\n");
    size_t len = strlen(given);
    while (len > 0 && strchr(" \t\r\n", given[len - 1]))
        len--;
    int r = secret_check_value(given, len, err);
    if (r < 0)
        return err_wrap(err, r, "the secret's value");
    AUTO_FREE char *value = strndup(given, len);
    if (!value)
        return err_set(err, -ENOMEM, "out of memory");
    return keyrings_seal(client->owner, value, ret_seal, err);
}

/* Makes the body's value and metadata the secret's next version. */
static int put_version(const struct client *client, struct stored_secret *secret, struct error *err)
{
    json_t *metadata = json_object_get(client->body, "metadata"), *seal = NULL;

    int r = seal_given_value(client, &seal, err);
    if (r < 0)
        return r;
    record_set_json(&secret->seal, seal);
    if (metadata || !secret->metadata)
        record_set_json(&secret->metadata, json_incref(metadata) ?: json_object());
    secret->revision++;
    secret->updated_ms = clock_date_ms();
    secret->created_ms = secret->created_ms ?: secret->updated_ms;
    return storage->put_secret(secret, err);
}

static int refuse_taken_name(const char *name, struct error *err)
{
    return err_set(err, -EBUSY, "there is a secret %s already; update it, or choose another name",
                   name);
}

static int add(const struct client *client, struct stored_secret *secret, struct error *err)
{
    AUTO_STORED_SECRET(other);
    uint64_t count = 0;
    AUTO_HOLD(hold);

    hold_secrets(client, &hold);
    int r = stored_secret_find(secret->owner, secret->name, &other, err);
    if (r < 0)
        return r;
    if (*other.name)
        return refuse_taken_name(secret->name, err);
    r = db_count("SELECT count(*) FROM secrets WHERE owner = ?", json_pack("[s]", secret->owner),
                 &count, err);
    if (r < 0)
        return r;
    if (count >= SECRETS_PER_OWNER)
        return err_set(err, -EBUSY, "an owner has at most %d secrets; delete some",
                       SECRETS_PER_OWNER);
    r = put_version(client, secret, err);
    return r == -ESTALE ? refuse_taken_name(secret->name, err) : r;
}

int secrets_create(struct client *client, struct error *err)
{
    static const struct field fields[] = {
        {"name", JSON_STRING},
        {"value", JSON_STRING},
        {"metadata", JSON_OBJECT},
        {"randomizedPlaceholder", JSON_TRUE},
        {0},
    };
    AUTO_STORED_SECRET(secret);

    int r = begin(client, fields, err);
    if (r < 0)
        return r;
    SET_TEXT(secret.owner, client->owner);
    r = set_name(&secret, json_get_text(client->body, "name", ""), err);
    if (r < 0)
        return r;
    r = draw_identity(&secret, json_is_true(json_object_get(client->body, "randomizedPlaceholder")),
                      err);
    if (r < 0)
        return r;
    r = add(client, &secret, err);
    if (r < 0)
        return r;
    r = rotation_spread(&secret, err); /* sandboxes may still name one that was deleted */
    if (r < 0)
        return err_wrap(err, r, "the secret is stored");
    return client_answer(client, 201, view(&secret, true));
}

static int replace(const struct client *client, struct stored_secret *secret, struct error *err)
{
    AUTO_HOLD(hold);

    hold_secrets(client, &hold);
    for (int tries = 0; tries < WRITE_TRIES; tries++) {
        int r = find(client, secret, err);
        if (r < 0)
            return r;
        r = put_version(client, secret, err);
        if (r != -ESTALE)
            return r;
        r = storage->refresh_secrets(client->owner, err);
        if (r < 0)
            return r;
    }
    return err_set(err, -EBUSY, "other requests keep changing the secret; try again");
}

int secrets_update(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"value", JSON_STRING}, {"metadata", JSON_OBJECT}, {0}};
    AUTO_STORED_SECRET(secret);

    int r = begin(client, fields, err);
    if (r < 0)
        return r;
    r = replace(client, &secret, err);
    if (r < 0)
        return r;
    r = rotation_spread(&secret, err);
    if (r < 0)
        return err_wrap(err, r, "the new value is stored");
    return client_answer(client, 200, view(&secret, false));
}

int secrets_delete(struct client *client, struct error *err)
{
    AUTO_STORED_SECRET(secret);
    AUTO_HOLD(hold);

    int r = begin(client, NULL, err);
    if (r < 0)
        return r;
    hold_secrets(client, &hold);
    r = find(client, &secret, err);
    if (r < 0)
        return r;
    r = storage->remove_secret(&secret, err);
    if (r < 0)
        return r;
    hold_release(&hold);
    r = rotation_spread(&secret, err);
    if (r < 0)
        return err_wrap(err, r, "the secret is deleted");
    return client_answer(client, 204, NULL);
}

int secrets_get(struct client *client, struct error *err)
{
    AUTO_FREE char *wanted = query_text(client, "includePlaceholder");
    AUTO_STORED_SECRET(secret);

    if (wanted && !str_equal(wanted, "true") && !str_equal(wanted, "false"))
        return err_set(err, -EINVAL, "includePlaceholder must be true or false");
    int r = begin(client, NULL, err);
    if (r < 0)
        return r;
    r = find(client, &secret, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, view(&secret, !wanted || str_equal(wanted, "true")));
}

/* They are in order of name, so a page's last name says where the next begins. */
static int send_page(struct client *client, const json_t *docs, size_t limit, struct error *err)
{
    char next[sizeof("X-Next-Token: \r\n") + SECRET_NAME_MAX] = "";
    json_auto_t *views = json_array();
    AUTO_STORED_SECRET(secret);

    for (size_t i = 0; i < MIN(json_array_size(docs), limit); i++) {
        int r = stored_secret_read(json_array_get(docs, i), &secret, err);
        if (r < 0)
            return r;
        json_array_append_new(views, view(&secret, true));
    }
    if (json_array_size(docs) > limit)
        snprintf(next, sizeof(next), "X-Next-Token: %s\r\n", secret.name);
    http_link_answer(&client->link, 200, json_incref(views), next);
    return 0;
}

int secrets_list(struct client *client, struct error *err)
{
    AUTO_FREE char *token = query_text(client, "nextToken");
    json_auto_t *docs = NULL;
    uint64_t limit = 0;

    int r = lists_read_limit(client->link.reader.head.text, &limit, err);
    if (r < 0)
        return r;
    r = begin(client, NULL, err);
    if (r < 0)
        return r;
    r = db_run("SELECT doc FROM secrets WHERE owner = ? AND name > ? ORDER BY name LIMIT ? + 1",
               json_pack("[s, s, I]", client->owner, token ?: "", (json_int_t)limit), &docs, err);
    if (r < 0)
        return r;
    return send_page(client, docs, limit, err);
}
