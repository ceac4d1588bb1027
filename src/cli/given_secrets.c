#include "cli/given_secrets.h"

#include "egress/definition.h"
#include "egress/source.h"

static int append(json_t *values, const json_t *entry, const struct secret *secret,
                  struct error *err)
{
    AUTO(source_done) struct source source = {0};

    int r = source_refresh(&source, secret, err);
    if (r < 0)
        return err_wrap(err, r, "the secret %s", secret->name);
    json_t *value = json_pack("{s:O, s:O, s:O}", "name", json_object_get(entry, "name"), "host",
                              json_object_get(entry, "host"), "keys", source.keys);
    return json_array_append_new(values, value) < 0 ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int given_secrets_put(json_t *request, const struct policy *policy, struct error *err)
{
    const json_t *entries = json_object_get(policy->json, "secrets");
    json_auto_t *values = json_array();

    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        const json_t *entry = json_array_get(entries, i);
        int r = definition_is_stored(secret, entry) ? 0 : append(values, entry, secret, err);
        if (r < 0)
            return r;
    }
    if (json_array_size(values) > 0 && json_object_set(request, "secret_values", values) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}
