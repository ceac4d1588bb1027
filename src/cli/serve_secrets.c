#include "cli/serve_secrets.h"

#include "base/text.h"
#include "cluster/secrets_key.h"
#include "egress/definition.h"
#include "state/record.h"

/* The rest of a keyring is for each sandbox's own. */
#define DEFAULTS_MAX_BYTES (KEYRING_MAX_BYTES * 2 / 3)

void serve_secrets_done(struct serve_secrets *secrets)
{
    policy_options_done(&secrets->given);
    json_decref(secrets->listed);
    json_decref(secrets->owners);
}

int serve_secrets_add_owner(struct serve_secrets *secrets, const char *owner, struct error *err)
{
    if (!is_plain_name(owner))
        return err_set(err, -EINVAL, "write an owner's name, as 'cloche key ls' lists them");
    secrets->owners = secrets->owners ?: json_array();
    if (json_array_append_new(secrets->owners, json_string(owner)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

void serve_secrets_take_from(struct serve_secrets *secrets, struct policy *policy)
{
    secrets->listed = json_incref(json_object_get(policy->json, "secrets"));
    json_object_del(policy->json, "secrets");
}

static int join(const struct serve_secrets *secrets, struct policy *ret_policy, struct error *err)
{
    json_auto_t *json = json_pack("{s:[]}", "secrets");
    json_t *entries = json_object_get(json, "secrets");
    struct json_place place;

    json_array_extend(entries, secrets->listed);
    json_array_extend(entries, json_object_get(secrets->given.flags, "secrets"));
    return policy_parse(ret_policy, json, &place, err);
}

/* The settings are on a command line, so of each entry only the name goes there. */
static void prepare_for_api(json_t *secret)
{
    const json_t *entry = json_object_get(secret, "secret");
    const char *stored = json_get_text(secret, "stored", NULL);

    if (stored && !json_object_get(entry, "stored"))
        say("$%s is not set, so each sandbox gets its owner's stored secret of that name", stored);
    json_object_set_new(secret, "secret", json_pack("{s:s}", "name", record_secret_name(secret)));
}

static int seal(const struct home *home, const struct policy *policy, json_t *sealed,
                struct error *err)
{
    int r = definition_seal_all(home, policy, sealed, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(sealed); i++)
        prepare_for_api(json_array_get(sealed, i));
    if (json_dumpb(sealed, NULL, 0, JSON_COMPACT) > DEFAULTS_MAX_BYTES)
        return err_set(err, -E2BIG,
                       "a server's secrets may take %d KiB once they are encrypted; give it fewer",
                       (int)(DEFAULTS_MAX_BYTES / KIB));
    return 0;
}

int serve_secrets_seal(const struct serve_secrets *secrets, const struct home *home,
                       const char *cluster_file, json_t *settings, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};
    json_auto_t *sealed = json_array();

    int has_key = cluster_file ? secrets_key_install(cluster_file, home, err) : true;
    if (has_key < 0)
        return has_key;
    int r = join(secrets, &policy, err);
    if (r < 0)
        return r;
    if (policy.secret_count == 0 && secrets->owners)
        return err_set(err, -EINVAL, "--secret-owner needs a --secret, or a policy that has some");
    if (policy.secret_count > 0 && !has_key)
        return err_set(err, -ENOTSUP, SECRETS_KEY_IS_MISSING);
    r = seal(home, &policy, sealed, err);
    if (r < 0)
        return r;
    json_t *more = json_pack("{s:O, s:O*, s:b}", "secrets", sealed, "secret_owners",
                             secrets->owners, "lacks_secrets_key", !has_key);
    if (json_object_update_new(settings, more) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}
