#include "cli/policy_options.h"

#include "base/io.h"

void policy_options_done(struct policy_options *options)
{
    json_decref(options->flags);
    policy_file_done(&options->file);
}

static int read_file(struct policy_file *file, const char *path, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer bytes = {0};

    if (file->name)
        return err_set(err, -EINVAL, "give one file; other options add to it");
    if (fd < 0 || read_all(fd, &bytes, MIB) < 0)
        return err_sys(err, "read %s", path);
    return policy_file_parse(file, path, bytes.data, bytes.len, err);
}

/* Lists and objects are added to; anything else is replaced. */
static int merge(json_t *into, const json_t *from)
{
    int r = 0;

    for (const char *const *key = policy_keys; r == 0 && *key; key++) {
        json_t *old = json_object_get(into, *key), *new = json_object_get(from, *key);
        if (!new || json_is_null(new))
            continue;
        r = json_is_array(old) && json_is_array(new) ? json_array_extend(old, new)
            : json_is_object(old)                    ? json_object_update(old, new)
                                  : json_object_set_new(into, *key, json_deep_copy(new));
    }
    return r;
}

static json_t *as_policy(enum policy_option option, const char *value, struct error *err)
{
    static const char *const keys[POLICY_OPTION_COUNT] = {
        [OPT_ALLOW] = "allow",
        [OPT_TRUSTED_HOST] = "trusted_hosts",
        [OPT_PRIVATE_HOST] = "private_hosts",
        [OPT_CLEARED_HOST] = "cleared_hosts",
        [OPT_APPROVAL_TIMEOUT] = "approval_timeout",
        [OPT_MAX_CONNECTIONS] = "max_connections",
        [OPT_MAX_TRANSFER] = "max_transfer",
    };
    const char *mark = strchr(value, option == OPT_RESOLVE ? '=' : '@');
    size_t len = mark ? (size_t)(mark - value) : 0;

    err_record_set(err, 0, "it is not UTF-8 text");
    if (option == OPT_ASK)
        return json_pack("{s:[{s:s, s:b}]}", "allow", "host", value, "ask", true);
    if (option == OPT_ASK_UNLISTED)
        return json_pack("{s:b}", "ask_unlisted", true);
    if (keys[option])
        return json_pack(option < OPT_APPROVAL_TIMEOUT ? "{s:[s]}" : "{s:s}", keys[option], value);
    if (!mark) { /* not quoted: it may be a secret */
        err_record_set(err, 0, "write %s",
                       option == OPT_RESOLVE ? "NAME=ADDRESS, like db.internal=10.0.0.5"
                                             : "VAR@HOST, like API_KEY@api.example.com");
        return NULL;
    }
    return option == OPT_RESOLVE
               ? json_pack("{s:{s%:s}}", "resolve", value, len, mark + 1)
               : json_pack("{s:[{s:s%, s:s}]}", "secrets", "name", value, len, "host", mark + 1);
}

int policy_options_add(struct policy_options *options, enum policy_option option, const char *value,
                       struct error *err)
{
    AUTO_POLICY struct policy checked = {0};
    struct json_place place;

    if (option == OPT_POLICY)
        return read_file(&options->file, value, err);
    json_auto_t *json = as_policy(option, value, err);
    int r = json ? policy_parse(&checked, json, &place, err) : -EINVAL;
    if (r < 0)
        return r;
    options->flags = options->flags ?: json_object();
    return merge(options->flags, json) < 0 ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static int read_settings(const struct policy_file *file, setting_fn on_setting, void *context,
                         struct error *err)
{
    AUTO_POLICY struct policy checked = {0};
    struct json_place place;
    const char *key;
    json_t *value;

    json_object_foreach (file->json, key, value) {
        int r = policy_has_key(key) || str_equal(key, "version") || str_equal(key, "$schema") ? 0
                : on_setting ? on_setting(context, key, value, err)
                             : -ENOKEY;
        if (r == -ENOKEY)
            err_record_set(
                err, r,
                "this key is unknown; the keys are allow, resolve, max_connections and "
                "max_transfer%s",
                on_setting ? ", secrets, and the others that docs/policy.schema.json lists" : "");
        if (r < 0)
            return policy_file_blame(file, &(struct json_place){{{key, 0}}, 1}, r, err);
    }
    int r = policy_parse(&checked, file->json, &place, err);
    return r < 0 ? policy_file_blame(file, &place, r, err) : 0;
}

int policy_options_finish(const struct policy_options *options, setting_fn on_setting,
                          void *context, struct policy *ret_policy, struct error *err)
{
    json_auto_t *json = json_object();
    struct json_place place;

    int r = options->file.json ? read_settings(&options->file, on_setting, context, err) : 0;
    if (r < 0)
        return r;
    if (!json || merge(json, options->file.json) < 0 || merge(json, options->flags) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return policy_parse(ret_policy, json, &place, err);
}

int policy_options_load_ceiling(const char *path, struct policy *ret_ceiling, struct error *err)
{
    AUTO(policy_options_done) struct policy_options options = {0};

    int r = read_file(&options.file, path, err);
    if (r < 0)
        return r;
    r = policy_options_finish(&options, NULL, NULL, ret_ceiling, err);
    if (r < 0)
        return r;
    /* "ask_unlisted": true is no limit either, but the same as the server's option. */
    if (!json_is_array(json_object_get(ret_ceiling->json, "ask_unlisted")))
        ret_ceiling->askable.count = 0;
    if (policy_asks(ret_ceiling) || ret_ceiling->trusted.count > 0 ||
        ret_ceiling->cleared.count > 0 || json_object_get(ret_ceiling->json, "approval_timeout"))
        return err_set(err, -EINVAL,
                       "%s: a server's policy can make hosts private, but trust, clearance and "
                       "approvals are a task's; put them in its grant",
                       path);
    return 0;
}
