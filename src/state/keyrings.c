#include "state/keyrings.h"

#include "base/io.h"
#include "client/session_link.h"
#include "cluster/s3.h"
#include "cluster/secrets_key.h"
#include "egress/placeholder.h"
#include "egress/seal.h"
#include "state/storage.h"
#include "wire/protocol.h"

#include <strings.h>

/* No owner's name has a dot. */
#define KEY_ID_OBJECT "values/.key-id"

struct keyring_settings keyring_settings;

/* The first node to use secrets notes its key's id, which begins every seal, in the store. */
static int compare_key_with_cluster(struct error *err)
{
    json_auto_t *noted = NULL;
    AUTO_FREE char *id = NULL;

    int r = seal_value(&this_host.home, "", "", &id, err);
    if (r < 0)
        return r;
    *(strrchr(id, '.') ?: id) = '\0';
    r = s3_save(this_host.cluster, KEY_ID_OBJECT, json_pack("{s:s}", "id", id), S3_ABSENT, NULL,
                err);
    if (r != -ESTALE)
        return r;
    r = s3_load(this_host.cluster, KEY_ID_OBJECT, &noted, NULL, err);
    if (r < 0)
        return r;
    if (!str_equal(json_get_text(noted, "id", ""), id))
        return err_set(err, -ENOTSUP,
                       "this node's \"secrets_key\" is not the cluster's; give every node the same "
                       "one, or if that is lost, delete " S3_PREFIX "values/ from the bucket");
    return 0;
}

int keyrings_check_key(struct error *err)
{
    static atomic_bool has_passed;

    if (!this_host.cluster || has_passed)
        return 0;
    if (keyring_settings.lacks_key)
        return err_set(err, -ENOTSUP, SECRETS_KEY_IS_MISSING);
    int r = compare_key_with_cluster(err);
    if (r < 0)
        return r;
    has_passed = true;
    return 0;
}

int keyrings_seal(const char *owner, const char *value, json_t **ret_seal, struct error *err)
{
    AUTO_FREE char *text = NULL;

    int r = keyrings_check_key(err);
    if (r < 0)
        return r;
    r = seal_value(&this_host.home, owner, value, &text, err);
    if (r < 0)
        return r;
    *ret_seal = json_string(text);
    return *ret_seal ? 0 : err_set(err, -ENOMEM, "out of memory");
}

/* Such an agent cannot be given placeholders, or the proxy's authority. */
static bool has_old_agent(const struct record *record)
{
    return record->protocol < PROTOCOL_WITH_TRUST && (record->saved.memory || *record->session);
}

static bool takes_defaults(const struct record *record)
{
    const json_t *owners = keyring_settings.default_owners;
    bool is_listed = json_array_size(owners) == 0;

    for (size_t i = 0; i < json_array_size(owners); i++)
        is_listed |= str_equal(json_text_at(owners, i), record->owner);
    /* A task's grant is all that its sandboxes have. */
    return is_listed && !*record->task && !record->is_run && !has_old_agent(record);
}

/* A variable that the sandbox was given itself, as a secret or not, takes a default's place. */
static bool has_variable(const struct record *record, const char *name)
{
    for (size_t i = 0; i < json_array_size(record->secrets); i++) {
        if (str_equal(record_secret_name(json_array_get(record->secrets, i)), name))
            return true;
    }
    return json_object_get(record->env, name) != NULL;
}

static json_t *secrets_of(const struct record *record)
{
    json_t *secrets = json_array();

    json_array_extend(secrets, record->secrets);
    if (!takes_defaults(record))
        return secrets;
    for (size_t i = 0; i < json_array_size(keyring_settings.defaults); i++) {
        const json_t *secret = json_array_get(keyring_settings.defaults, i);
        if (!has_variable(record, record_secret_name(secret)))
            json_array_append_new(secrets, json_deep_copy(secret));
    }
    return secrets;
}

void keyrings_set_variables(const struct record *record, json_t *variables)
{
    json_auto_t *secrets = *record->seed ? secrets_of(record) : NULL;

    if (json_array_size(secrets) + json_array_size(record->headers) > 0)
        placeholder_set_trust(variables, TRUST_NEEDED, true);
    for (size_t i = 0; i < json_array_size(secrets); i++)
        placeholder_set_variables(variables, record->seed,
                                  record_secret_name(json_array_get(secrets, i)));
}

/* The references of the stored values that it needs, as an object's keys. */
static json_t *references_of(const struct record *record)
{
    json_auto_t *secrets = secrets_of(record);
    json_t *references = json_object();

    for (size_t i = 0; i < json_array_size(secrets); i++) {
        const char *name = json_get_text(json_array_get(secrets, i), "stored", NULL);
        if (name)
            json_object_set_new(references, name, json_true());
    }
    for (size_t i = 0; i < json_array_size(record->headers); i++) {
        const json_t *used = json_object_get(json_array_get(record->headers, i), "references");
        for (size_t j = 0; j < json_array_size(used); j++)
            json_object_set_new(references, json_string_value(json_array_get(used, j)),
                                json_true());
    }
    return references;
}

bool keyrings_uses(const struct record *record, const char *reference)
{
    json_auto_t *references = references_of(record);
    const char *used;
    json_t *unused;

    json_object_foreach (references, used, unused) {
        if (!reference || strcasecmp(used, reference) == 0)
            return true;
    }
    return false;
}

/* With `must_fit`, a value that has grown too large for the keyring is left out as if it were
 * revoked, since the one before it must not stay in use. */
static int add_values(const struct record *record, bool must_fit, struct buffer *keyring,
                      struct error *err)
{
    json_auto_t *references = references_of(record);
    const char *reference;
    json_t *unused;

    json_object_foreach (references, reference, unused) {
        AUTO_STORED_SECRET(secret);
        size_t len = keyring->len;

        int r = stored_secret_resolve(record->owner, reference, &secret, err);
        if (r < 0)
            return r;
        if (*secret.name)
            keyring_add_value(keyring, secret.reference, json_string_value(secret.seal));
        if (must_fit && keyring->len > KEYRING_MAX_BYTES)
            keyring->len = len;
    }
    return 0;
}

static int build(const struct record *record, bool must_fit, struct buffer *keyring,
                 struct error *err)
{
    json_auto_t *secrets = secrets_of(record);

    keyring_begin(keyring, record->seed, record->created_ms, record->owner);
    for (size_t i = 0; i < json_array_size(secrets); i++)
        keyring_add_secret(keyring, json_get_text(json_array_get(secrets, i), "seal", ""));
    for (size_t i = 0; i < json_array_size(record->headers); i++) {
        const json_t *header = json_array_get(record->headers, i);
        keyring_add_header(keyring, json_get_text(header, "host", ""),
                           json_get_text(header, "name", ""), json_get_text(header, "seal", ""));
    }
    int r = add_values(record, must_fit, keyring, err);
    if (r < 0)
        return r;
    if (keyring->failed)
        return err_set(err, -ENOMEM, "out of memory");
    return keyring_check(cursor_over(keyring->data, keyring->len), err);
}

/* Returns whether it has a seed. */
static int sow(struct record *record, struct error *err)
{
    json_auto_t *secrets = secrets_of(record);

    if (*record->seed)
        return true;
    if (json_array_size(secrets) + json_array_size(record->headers) == 0)
        return false;
    if (random_hex(record->seed, sizeof(record->seed)) < 0)
        return err_sys(err, "draw the seed of the placeholders");
    record->created_ms = record->created_ms ?: record->started_ms;
    return true;
}

int keyrings_check_size(const struct record *record, struct error *err)
{
    AUTO(record_done) struct record copy = record_copy(record);
    AUTO_BUFFER struct buffer keyring = {0};

    int r = sow(&copy, err);
    if (r <= 0)
        return r;
    return build(&copy, false, &keyring, err);
}

int keyrings_prepare(struct record *record, struct buffer *keyring, struct error *err)
{
    if (has_old_agent(record) &&
        json_array_size(record->secrets) + json_array_size(record->headers) > 0)
        return err_set(err, -ENOTSUP,
                       "a sandbox whose memory is from an earlier release can have no secrets or "
                       "rules; create a new one, or use a snapshot of its files alone");
    int r = sow(record, err);
    if (r <= 0)
        return r;
    r = keyrings_check_key(err);
    if (r < 0)
        return r;
    r = keyrings_uses(record, NULL) ? storage->refresh_secrets(record->owner, err) : 0;
    if (r < 0)
        return r;
    r = build(record, true, keyring, err);
    if (r < 0)
        return r;
    record->keyring = digest_of(keyring->data, keyring->len);
    return 0;
}

bool keyrings_is_current(const struct record *record)
{
    AUTO_BUFFER struct buffer keyring = {0};
    struct error ignored; /* keyrings_update() will meet it too */

    if (!*record->seed || !*record->session)
        return true;
    return build(record, true, &keyring, &ignored) == 0 &&
           str_equal(digest_of(keyring.data, keyring.len).text, record->keyring.text);
}

int keyrings_update(struct record *record, struct error *err)
{
    AUTO_BUFFER struct buffer keyring = {0};
    struct error ignored; /* a full disk must not hold up a revocation */

    if (keyrings_is_current(record))
        return 0;
    int r = build(record, true, &keyring, err);
    if (r < 0)
        return r;
    /* After a failure or a crash, nobody knows which one the session has. */
    SET_TEXT(record->keyring.text, "");
    storage->put(record, false, &ignored);
    r = session_set_keyring(&this_host.home, record->session,
                            cursor_over(keyring.data, keyring.len), err);
    if (r < 0)
        return r == -ESRCH ? 0 : r;
    record->keyring = digest_of(keyring.data, keyring.len);
    return storage->put(record, false, err);
}
