#include "policy/tools.h"

#include "base/json.h"
#include "policy/labels.h"

const char *const verdict_names[] = {"allow", "ask", "deny"};
const char *const origin_names[] = {"nowhere", "untrusted", "trusted", "grant", "prompt"};

enum value_kind tools_kind(const json_t *rule)
{
    const char *name = json_string_value(rule) ?: json_get_text(rule, "kind", "");
    enum value_kind kind = 0;

    while (kind < VALUE_KIND_COUNT && !str_equal(value_kinds[kind], name))
        kind++;
    return kind;
}

static int check_rule(const json_t *rule, struct error *err)
{
    const json_t *granted = json_object_get(rule, "allow");
    bool fits = json_object_size(rule) <= 1U + json_is_array(granted);

    if (tools_kind(rule) == VALUE_KIND_COUNT)
        return err_set(err, -EINVAL, "give its kind: recipient, url, account, path or text");
    for (size_t i = 0; i < json_array_size(granted); i++)
        fits &= json_string_length(json_array_get(granted, i)) > 0;
    return fits ? 0
                : err_set(err, -EINVAL, "the keys here are kind, and allow with a list of texts");
}

static int check_member(const char *key, json_t *value, struct error *err)
{
    const char *name, *word = json_string_value(value) ?: "";
    json_t *rule;

    if (str_equal(key, "ask") || str_equal(key, "sends"))
        return json_is_boolean(value) ? 0 : err_set(err, -EINVAL, "write true or false");
    if (str_equal(key, "untrusted") || str_equal(key, "nowhere"))
        return str_equal(word, "ask") || str_equal(word, "deny")
                   ? 0
                   : err_set(err, -EINVAL,
                             "write \"ask\" or \"deny\"; such a value is never allowed unasked");
    if (str_equal(key, "max_calls"))
        return json_is_integer(value) && json_integer_value(value) >= 0
                   ? 0
                   : err_set(err, -EINVAL, "write a whole number");
    if (!str_equal(key, "sensitive"))
        return err_set(err, -EINVAL,
                       "this key is unknown; the keys here are sensitive, untrusted, nowhere, ask, "
                       "sends and max_calls");
    if (!json_is_object(value))
        return err_set(err, -EINVAL, "write an object like {\"to\": \"recipient\"}");
    json_object_foreach (value, name, rule) {
        if (check_rule(rule, err) < 0)
            return err_wrap(err, -EINVAL, "%.80s", name);
    }
    return 0;
}

int tools_check(const json_t *tools, struct error *err)
{
    const char *name, *key;
    json_t *tool, *value;

    if (!json_is_object(tools))
        return err_set(err, -EINVAL, "write an object like {\"read_file\": {}}");
    json_object_foreach ((json_t *)tools, name, tool) {
        if (!json_is_object(tool))
            return err_set(err, -EINVAL, "%.80s: write an object; {} allows any call", name);
        json_object_foreach (tool, key, value) {
            if (check_member(key, value, err) < 0)
                return err_wrap(err, -EINVAL, "%.80s.%.80s", name, key);
        }
    }
    return 0;
}

bool tools_grant_value(const json_t *rule, const char *value)
{
    const json_t *granted = json_object_get(rule, "allow");

    for (size_t i = 0; i < json_array_size(granted); i++) {
        if (origin_grants(json_string_value(json_array_get(granted, i)), tools_kind(rule), value))
            return true;
    }
    return false;
}

enum verdict tools_judge_value(const json_t *tool, enum value_kind kind, enum origin origin,
                               unsigned labels, const char **ret_reason)
{
    const json_t *sends = json_object_get(tool, "sends");

    if (origin < ORIGIN_TRUSTED) {
        *ret_reason = origin == ORIGIN_UNTRUSTED
                          ? "was found only in untrusted content"
                          : "was found in neither the prompt nor anything that was read";
        return str_equal(json_get_text(tool, origin_names[origin], ""), "deny") ? VERDICT_DENY
                                                                                : VERDICT_ASK;
    }
    /* A value from a trusted document is not cleared for private data. Only one in the prompt or
     * the grant is. */
    *ret_reason = "is not cleared for private data, and the task has read untrusted content too";
    return origin == ORIGIN_TRUSTED && labels_seal(labels) &&
                   (sends ? json_is_true(sends) : kind == VALUE_RECIPIENT || kind == VALUE_URL)
               ? VERDICT_ASK
               : VERDICT_ALLOW;
}

enum verdict tools_judge_call(const json_t *tool, bool has_values, unsigned labels,
                              const char **ret_reason)
{
    bool asks = json_is_true(json_object_get(tool, "ask"));

    *ret_reason =
        !tool  ? "the task's grant does not have this tool"
        : asks ? "the grant has every call of this tool approved"
               : "the tool sends data out, and the task holds both untrusted and private data";
    if (!tool)
        return VERDICT_DENY;
    return asks || (!has_values && labels_seal(labels) &&
                    json_is_true(json_object_get(tool, "sends")))
               ? VERDICT_ASK
               : VERDICT_ALLOW;
}
