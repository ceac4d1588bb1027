#include "egress/secret_set.h"

#include "base/json.h"
#include "egress/header_rule.h"
#include "egress/proxy_protocol.h"
#include "egress/seal.h"

#include <ctype.h>

/* A server may still show a value that it was sent before a rotation. */
#define SEEN_VALUES_MAX 5
#define SEEN_KEYS_MAX 1024

struct key {
    char text[600];
};

static struct key key_of(const char *first, const char *second)
{
    struct key key;

    snprintf(key.text, sizeof(key.text), "%s%s%s", first, *second ? " " : "", second);
    for (char *next = key.text; *next; next++)
        *next = (char)tolower((uint8_t)*next);
    return key;
}

/* Returns the values that `key` has had, the latest first. */
static const json_t *note_value(struct secret_set *set, struct key key, const char *value)
{
    set->seen = set->seen ?: json_object();
    json_t *values = json_object_get(set->seen, key.text);

    if (!*value)
        return values;
    if (!values) {
        if (json_object_size(set->seen) == SEEN_KEYS_MAX)
            json_object_del(set->seen, json_object_iter_key(json_object_iter(set->seen)));
        json_object_set_new_nocheck(set->seen, key.text, json_array());
        values = json_object_get(set->seen, key.text);
    }
    if (!str_equal(json_text_at(values, 0), value))
        json_array_insert_new(values, 0, json_string_nocheck(value));
    json_array_remove(values, SEEN_VALUES_MAX);
    return values;
}

static void held_secret_done(struct held_secret *held)
{
    definition_done(&held->definition);
    source_done(&held->source);
    *held = (struct held_secret){0};
}

int secret_set_load_policy(struct secret_set *set, const char *text, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};

    int r = policy_load(&policy, text, err);
    if (r < 0)
        return r;
    set->is_from_policy = policy.secret_count > 0;
    for (; set->secret_count < policy.secret_count; set->secret_count++) {
        struct held_secret *held = &set->secrets[set->secret_count];

        definition_put(&held->definition.bytes, &policy.secrets[set->secret_count]);
        r = definition_parse(&held->definition, err);
        if (r < 0)
            return r;
        r = source_refresh(&held->source, &held->definition.secret, err);
        if (r < 0)
            return err_wrap(err, r, "the secret %s", held->definition.secret.name);
    }
    return 0;
}

struct loading {
    struct secret_set *set;
    struct home home;
    const char *owner;
    struct held_secret earlier[POLICY_MAX_SECRETS]; /* of the last keyring */
};

static void loading_done(struct loading *loading)
{
    for (size_t i = 0; i < ARRAY_LEN(loading->earlier); i++)
        held_secret_done(&loading->earlier[i]);
    home_close(&loading->home);
}

static int load_secret(struct loading *loading, const struct keyring_entry *entry,
                       struct error *err)
{
    struct held_secret *held = &loading->set->secrets[loading->set->secret_count++];
    struct definition *definition = &held->definition;

    int r = seal_open(&loading->home, SEAL_FOR_SECRET, "", entry->seal, &definition->bytes, err);
    if (r < 0)
        return err_wrap(err, r, "open one of the sandbox's secrets");
    r = definition_parse(definition, err);
    if (r < 0)
        return r;
    /* Or this process's own variable would be read in its place. */
    if (definition->secret.source == SECRET_FROM_ENV && !definition->keys)
        return err_set(err, -EINVAL, "the secret %s has no value", definition->secret.name);
    held->source.keys = json_incref(definition->keys);
    held->identity = digest_of(definition->bytes.data, definition->bytes.len);

    /* So that a command is not run again for the sake of another secret's rotation. */
    for (struct held_secret *old = loading->earlier; old < loading->earlier + POLICY_MAX_SECRETS;
         old++) {
        if (!held->source.keys && str_equal(old->identity.text, held->identity.text)) {
            held->source = old->source;
            old->source.keys = NULL;
        }
    }
    return 0;
}

/* `ret_value` points into `bytes`. */
static int open_value(const struct loading *loading, const char *seal, struct buffer *bytes,
                      const char **ret_value, struct error *err)
{
    int r = *seal ? seal_open(&loading->home, SEAL_FOR_VALUE, loading->owner, seal, bytes, err) : 0;
    if (r < 0)
        return r;
    *ret_value = cursor_str(&(struct cursor){.data = bytes->data, .len = bytes->len});
    return 0;
}

static int load_value(struct loading *loading, const struct keyring_entry *entry, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct key key = key_of(entry->name, "");
    const char *value = "";

    int r = open_value(loading, entry->seal, &bytes, &value, err);
    if (r == 0)
        r = secret_check_value(value, strlen(value), err);
    if (r < 0)
        return err_wrap(err, r, "the stored secret %.100s", entry->name);
    note_value(loading->set, key, value);
    if (json_object_set_new(loading->set->stored, key.text, json_string_nocheck(value)) < 0)
        return err_set(err, -EINVAL, "a stored secret's name is malformed");
    return 0;
}

static int load_header(struct loading *loading, const struct keyring_entry *entry,
                       struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    const char *value = "";

    int r = open_value(loading, entry->seal, &bytes, &value, err);
    if (r == 0 && *entry->name)
        r = header_rule_check(entry->name, value, err);
    if (r < 0)
        return err_wrap(err, r, "the rule for %.100s", entry->detail);
    note_value(loading->set, key_of(entry->detail, entry->name),
               header_rule_literal_credential(entry->name, value) ?: "");
    json_t *header = json_pack("[s, s, s]", entry->detail, entry->name, value);
    if (json_array_append_new(loading->set->headers, header) < 0)
        return err_set(err, -EINVAL, "a rule is not UTF-8 text");
    return 0;
}

static void put_layout(struct secret_set *set, const struct keyring_head *head)
{
    struct buffer *out = &set->layout;

    out->len = 0;
    buffer_put_str(out, head->seed);
    buffer_put_u64(out, (uint64_t)head->created_ms);
    buffer_put_u32(out, (uint32_t)set->secret_count);
    for (size_t i = 0; i < set->secret_count; i++) {
        const struct secret *secret = &set->secrets[i].definition.secret;
        buffer_put_str(out, secret->name);
        buffer_put_str(out, secret->where.text);
        buffer_put_u32(out, secret->signs);
        buffer_put_u64(out, secret->lifetime_ms);
    }
    buffer_put_u32(out, (uint32_t)json_array_size(set->headers));
    for (size_t i = 0; i < json_array_size(set->headers); i++) {
        for (size_t field = 0; field < 3; field++)
            buffer_put_str(out, json_text_at(json_array_get(set->headers, i), field));
    }
}

int secret_set_load_keyring(struct secret_set *set, struct cursor keyring, struct error *err)
{
    static int (*const loaders[])(struct loading *, const struct keyring_entry *,
                                  struct error *) = {[KEYRING_SECRET] = load_secret,
                                                     [KEYRING_VALUE] = load_value,
                                                     [KEYRING_HEADER] = load_header};
    AUTO(loading_done) struct loading loading = {set, .home.fd = -1};
    struct keyring_entry entry;

    int r = keyring_check(keyring, err);
    if (r < 0)
        return r;
    struct keyring_head head = keyring_take_head(&keyring);
    loading.owner = head.owner;
    if (set->is_from_policy && cursor_left(&keyring) > 0)
        return err_set(err, -EINVAL, "this sandbox takes its secrets from its policy alone");
    if (!set->is_from_policy) {
        memcpy(loading.earlier, set->secrets, sizeof(set->secrets));
        memset(set->secrets, 0, sizeof(set->secrets));
        set->secret_count = 0;
        r = home_open(&loading.home, err);
    }
    json_decref(set->headers);
    json_decref(set->stored);
    set->headers = json_array();
    set->stored = json_object();
    while (r == 0 && keyring_take_entry(&keyring, &entry))
        r = loaders[entry.kind](&loading, &entry, err);
    if (r < 0)
        return r;
    put_layout(set, &head);
    return set->layout.failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static void put_answer(struct buffer *out, const char *failure, int64_t until_ms,
                       const char *const keys[SOURCE_KEY_COUNT], const json_t *seen)
{
    buffer_put_u64(out, (uint64_t)until_ms);
    buffer_put_str(out, failure);
    for (size_t i = 0; i < SOURCE_KEY_COUNT; i++)
        buffer_put_str(out, keys[i] ?: "");
    for (size_t i = 0; i < json_array_size(seen); i++)
        buffer_put_str(out, json_text_at(seen, i));
}

static void answer_stored(struct secret_set *set, const char *reference, struct buffer *out)
{
    struct key key = key_of(reference, "");
    const char *keys[SOURCE_KEY_COUNT] = {
        json_string_value(json_object_get(set->stored, key.text))};

    put_answer(out, keys[SOURCE_VALUE] ? "" : "no such secret is stored, or it has been revoked",
               INT64_MAX, keys, note_value(set, key, keys[SOURCE_VALUE] ?: ""));
}

/* Another node may not have the folder, and the command may not need it. */
static int enter_folder(const char *folder, struct error *err)
{
    return *folder && chdir(folder) < 0 && chdir("/") < 0 ? err_sys(err, "enter %s", folder) : 0;
}

int secret_set_refresh(struct held_secret *held, struct error *err)
{
    int r = enter_folder(held->definition.folder, err);
    if (r < 0)
        return r;
    return source_refresh(&held->source, &held->definition.secret, err);
}

static void answer_secret(struct secret_set *set, struct held_secret *held, struct buffer *out)
{
    const struct secret *secret = &held->definition.secret;
    const char *keys[SOURCE_KEY_COUNT] = {0};
    struct error err;

    if (secret->source == SECRET_FROM_STORE) {
        answer_stored(set, secret->origin, out);
        return;
    }
    int r = secret_set_refresh(held, &err);
    for (size_t i = 0; i < (secret->signs ? SOURCE_KEY_COUNT : 1); i++)
        keys[i] = r < 0 ? "" : source_get(&held->source, source_key_names[i]);

    int64_t until_ms = held->source.refresh_at ? held->source.refresh_at * 1000 : INT64_MAX;
    put_answer(out, r < 0 ? err.text : "",
               r < 0 || secret->source == SECRET_FROM_FILE ? 0 : until_ms, keys,
               note_value(set, key_of(secret->name, secret->where.text),
                          keys[secret->signs ? SOURCE_TOKEN : SOURCE_VALUE]));
}

static void answer_header(struct secret_set *set, const json_t *header, struct buffer *out)
{
    const char *name = json_text_at(header, 1);
    const char *literal = header_rule_literal_credential(name, json_text_at(header, 2));

    put_answer(out, "", INT64_MAX, (const char *[SOURCE_KEY_COUNT]){0},
               note_value(set, key_of(json_text_at(header, 0), name), literal ?: ""));
}

bool secret_set_answer(struct secret_set *set, struct cursor *question, struct buffer *answer)
{
    uint32_t kind = cursor_u32(question), index = cursor_u32(question);
    const char *reference = cursor_str(question);

    if (!cursor_finished(question))
        return false;
    if (kind == KEYRING_SECRET && index < set->secret_count)
        answer_secret(set, &set->secrets[index], answer);
    else if (kind == KEYRING_HEADER && index < json_array_size(set->headers))
        answer_header(set, json_array_get(set->headers, index), answer);
    else if (kind == KEYRING_VALUE)
        answer_stored(set, reference, answer);
    return answer->len > 0;
}
