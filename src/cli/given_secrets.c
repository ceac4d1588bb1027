#include "cli/given_secrets.h"

#include "egress/definition.h"
#include "egress/source.h"

static int append(json_t *list, json_t *entry, const struct secret *secret, struct error *err)
{
    AUTO(source_done) struct source source = {0};

    int r = definition_is_stored(secret, entry) ? 0 : source_refresh(&source, secret, err);
    if (r < 0)
        return err_wrap(err, r, "the secret %s", secret->name);
    json_t *item = json_pack("{s:O, s:O*}", "secret", entry, "keys", source.keys);
    return json_array_append_new(list, item) < 0 ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int given_secrets_put(json_t *ours, const struct policy *policy, struct error *err)
{
    const json_t *entries = json_object_get(policy->json, "secrets");
    json_auto_t *list = json_array();

    for (size_t i = 0; i < policy->secret_count; i++) {
        int r = append(list, json_array_get(entries, i), &policy->secrets[i], err);
        if (r < 0)
            return r;
    }
    if (policy->secret_count > 0 && json_object_set(ours, "secrets", list) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}
