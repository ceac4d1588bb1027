#include "egress/definition.h"

#include "base/io.h"
#include "egress/seal.h"
#include "egress/source.h"
#include "wire/monitor_link.h"

#define VERSION 1

/* Writes: u32 version, str name, str host, u32 signs, u64 lifetime, u32 source, str origin, list
 * command, str folder, and a str for each of source_key_names. */
static void put(struct buffer *out, const struct secret *secret, const char *folder,
                const struct source *values)
{
    buffer_put_u32(out, VERSION);
    buffer_put_str(out, secret->name);
    buffer_put_str(out, secret->where.text);
    buffer_put_u32(out, secret->signs);
    buffer_put_u64(out, secret->lifetime_ms);
    buffer_put_u32(out, secret->source);
    buffer_put_str(out, secret->origin);
    buffer_put_u32(out, (uint32_t)json_array_size(secret->command));
    for (size_t i = 0; i < json_array_size(secret->command); i++)
        buffer_put_str(out, json_string_value(json_array_get(secret->command, i)));
    buffer_put_str(out, folder);
    for (size_t i = 0; i < SOURCE_KEY_COUNT; i++)
        buffer_put_str(out, source_get(values, source_key_names[i]));
}

void definition_put(struct buffer *out, const struct secret *secret)
{
    put(out, secret, "", &(struct source){0});
}

int definition_parse(struct definition *definition, struct error *err)
{
    struct cursor cur = cursor_over(definition->bytes.data, definition->bytes.len);
    struct secret *secret = &definition->secret;

    if (cursor_u32(&cur) != VERSION)
        return err_set(err, -EPROTONOSUPPORT, "a secret was defined by a later release");
    secret->name = cursor_str(&cur);
    const char *host = cursor_str(&cur);
    secret->signs = cursor_u32(&cur) != 0;
    secret->lifetime_ms = cursor_u64(&cur);
    uint32_t source = cursor_u32(&cur);
    secret->origin = cursor_str(&cur);
    for (uint32_t words = cursor_u32(&cur); words > 0 && !cur.failed; words--) {
        definition->command = definition->command ?: json_array();
        int r = json_array_append_new(definition->command, json_string_nocheck(cursor_str(&cur)));
        cur.failed |= r < 0;
    }
    definition->folder = cursor_str(&cur);
    for (size_t i = 0; i < SOURCE_KEY_COUNT; i++) {
        const char *value = cursor_str(&cur);
        if (!*value)
            continue;
        definition->keys = definition->keys ?: json_object();
        cur.failed |=
            json_object_set_new(definition->keys, source_key_names[i], json_string(value)) < 0;
    }
    if (!cursor_finished(&cur) || source > SECRET_FROM_STORE ||
        (source == SECRET_FROM_COMMAND) != (definition->command != NULL))
        return err_set(err, -EINVAL, "a secret's definition is malformed");
    secret->source = (enum secret_source)source;
    secret->command = definition->command;
    return secret_set_host(secret, host, err);
}

void definition_done(struct definition *definition)
{
    json_decref(definition->command);
    json_decref(definition->keys);
    buffer_done(&definition->bytes);
    *definition = (struct definition){0};
}

/* The whole path of a program on the caller's PATH, which the server's need not share. */
static json_t *locate(const char *program)
{
    const char *next = strchr(program, '/') ? "" : getenv("PATH") ?: "";
    char path[PATH_MAX];

    for (size_t len; *next; next += len + (next[len] == ':')) {
        len = strcspn(next, ":");
        if (*next == '/' && path_format(path, "%.*s/%s", (int)len, next, program) == 0 &&
            access(path, X_OK) == 0)
            return json_string_nocheck(path);
    }
    return json_string_nocheck(program);
}

int definition_seal(const struct home *home, const struct secret *secret, char **ret_text,
                    struct error *err)
{
    AUTO(source_done) struct source values = {0};
    AUTO_BUFFER struct buffer document = {0};
    json_auto_t *command = json_deep_copy(secret->command);
    char folder[PATH_MAX] = "", file[PATH_MAX];
    struct secret fixed = *secret;

    int r = secret->source == SECRET_FROM_STORE ? 0 : source_refresh(&values, secret, err);
    if (r < 0)
        return err_wrap(err, r, "the secret %s", secret->name);
    if (secret->source != SECRET_FROM_ENV)
        source_done(&values);
    bool is_relative = secret->source == SECRET_FROM_FILE && *secret->origin != '/';
    if ((is_relative || command) && !getcwd(folder, sizeof(folder)))
        return err_sys(err, "find the working folder");
    if (is_relative) {
        if (path_format(file, "%s/%s", folder, secret->origin) < 0)
            return err_sys(err, "find %s", secret->origin);
        fixed.origin = file;
    }
    if (command)
        json_array_set_new(command, 0, locate(json_string_value(json_array_get(command, 0))));
    fixed.command = command;
    put(&document, &fixed, command ? folder : "", &values);
    return seal_make(home, SEAL_FOR_SECRET, "", &document, ret_text, err);
}

static int append(json_t *sealed, json_t *entry, const char *seal, const char *stored,
                  struct error *err)
{
    json_t *item = json_pack("{s:O, s:s, s:s*}", "secret", entry, "seal", seal, "stored", stored);

    return json_array_append_new(sealed, item) < 0 ? err_set(err, -ENOMEM, "out of memory") : 0;
}

bool definition_is_stored(const struct secret *secret, const json_t *entry)
{
    return secret->source == SECRET_FROM_STORE ||
           (secret->source == SECRET_FROM_ENV && !secret->signs && !json_object_get(entry, "env") &&
            !getenv(secret->origin));
}

int definition_seal_all(const struct home *home, const struct policy *policy, json_t *sealed,
                        struct error *err)
{
    for (size_t i = 0; i < policy->secret_count; i++) {
        json_t *entry = json_array_get(json_object_get(policy->json, "secrets"), i);
        struct secret secret = policy->secrets[i];
        AUTO_FREE char *seal = NULL;

        if (definition_is_stored(&secret, entry))
            secret.source = SECRET_FROM_STORE;
        int r = definition_seal(home, &secret, &seal, err);
        if (r < 0)
            return r;
        r = append(sealed, entry, seal, secret.source == SECRET_FROM_STORE ? secret.origin : NULL,
                   err);
        if (r < 0)
            return r;
    }
    return 0;
}

int definition_ask_granted(const char *task, json_t *entry, json_t *sealed, struct error *err)
{
    AUTO_FREE char *text = json_dumps(entry, JSON_COMPACT);
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    buffer_put_str(&body, task);
    buffer_put_str(&body, text);
    int r = monitor_ask(MONITOR_SEAL_GRANTED, &body, &answer, err);
    if (r < 0)
        return r;
    return append(sealed, entry, cursor_str(&answer.body),
                  json_string_value(json_object_get(entry, "stored")), err);
}

int definition_ask_own(struct secret secret, json_t *keys, json_t *entry, json_t *sealed,
                       struct error *err)
{
    const struct source values = {.keys = keys};
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer body = {0};

    int r = keys ? source_check_keys(&secret, &values, err) : 0;
    if (r < 0)
        return err_wrap(err, -EINVAL, "the secret %s", secret.name);
    secret.source = keys ? SECRET_FROM_ENV : SECRET_FROM_STORE;
    secret.command = NULL;
    put(&body, &secret, "", &values);
    r = monitor_ask(MONITOR_SEAL_OWN, &body, &answer, err);
    if (r < 0)
        return r;
    return append(sealed, entry, cursor_str(&answer.body), keys ? NULL : secret.origin, err);
}
