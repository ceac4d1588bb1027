/* Host names, from a guest and in a rule. The name that is checked must be the name that is
 * dialled. */
#include "fuzz.h"
#include "policy/rule.h"

#include <arpa/inet.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    struct target target, again;
    struct in_addr number;
    struct error err;
    struct rule rule;

    if (rule_parse(&rule, text, &err) == 0 && rule.kind != RULE_SUBDOMAINS)
        fuzz_require(rule_matches_host(&rule, &rule.host));
    path_is_plain(text);
    if (!target_parse((const char *)data, size, &target))
        return 0;

    const char *name = target.host.name;
    fuzz_require(!name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.:")]);
    fuzz_require(target.host.is_address || (!inet_aton(name, &number) && !strchr(name, ':')));
    target.port = target.port ?: 1;
    struct target_text spelled = target_format(&target);
    fuzz_require(target_parse(spelled.text, strlen(spelled.text), &again));
    fuzz_require(str_equal(again.host.name, name) && again.port == target.port);
    return 0;
}
