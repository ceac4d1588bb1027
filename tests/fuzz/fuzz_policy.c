/* A policy file, a form feed, and a second that narrows it. Each must come back the same from the
 * text in which it travels, and the second must allow nothing that the first does not. */
#include "fuzz.h"
#include "policy/decide.h"
#include "policy/file.h"
#include "policy/narrow.h"
#include "policy/tools.h"

static bool read_file(struct policy *policy, const uint8_t *bytes, size_t len)
{
    AUTO(policy_file_done) struct policy_file file = {0};
    AUTO_POLICY struct policy again = {0};
    AUTO_FREE char *text = NULL;
    struct json_place place;
    struct error err;

    if (policy_file_parse(&file, "file", bytes, len, &err) < 0)
        return false;
    tools_check(json_object_get(file.json, "tools"), &err);
    if (policy_parse(policy, file.json, &place, &err) < 0) {
        policy_file_blame(&file, &place, -EINVAL, &err);
        return false;
    }
    fuzz_require(policy_dump(policy, &text, &err) < 0 ||
                 (policy_load(&again, text, &err) == 0 && again.rule_count == policy->rule_count));
    return true;
}

static void compare(const struct policy *grant, const struct policy *narrowed,
                    const struct rule *rule)
{
    const struct target target = {rule->host, rule->port_count ? rule->ports[0].last : 443};
    const struct http_request_line request = {rule->method_count ? rule->methods[0] : "GET",
                                              rule->path_count ? rule->paths[0] : "/"};

    if (*target.host.name &&
        decide_target(&(struct grant){.policy = narrowed}, &target, &request).allowed)
        fuzz_require(decide_target(&(struct grant){.policy = grant}, &target, &request).allowed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = data + size, *split = memchr(data, '\f', size) ?: end;
    AUTO_POLICY struct policy grant = {0};
    AUTO_POLICY struct policy asked = {0};
    AUTO_POLICY struct policy narrowed = {0};
    struct error err;

    if (!read_file(&grant, data, (size_t)(split - data)) || split == end ||
        !read_file(&asked, split + 1, (size_t)(end - split - 1)) ||
        policy_narrow(&grant, &asked, &narrowed, &err) < 0)
        return 0;
    for (size_t i = 0; i < asked.rule_count; i++)
        compare(&grant, &narrowed, &asked.rules[i]);
    for (size_t i = 0; i < grant.rule_count; i++)
        compare(&grant, &narrowed, &grant.rules[i]);
    return 0;
}
