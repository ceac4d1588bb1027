/* The matcher and the address classifier. No test here has a socket. */
#include "policy/decide.h"
#include "unit.h"

#include <arpa/inet.h>
#include <ctype.h>

#define ROUNDS 20000

static struct error err;

static struct decision ask(const char *policy_text, const char *ceiling_text, const char *where,
                           const char *resolved)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_POLICY struct policy ceiling = {0};
    struct grant grant = {&policy, .ceiling = ceiling_text ? &ceiling : NULL};
    struct address address;
    struct target target;

    assert_int_equal(policy_load(&policy, policy_text, &err), 0);
    assert_int_equal(policy_load(&ceiling, ceiling_text ?: "", &err), 0);
    assert_true(target_parse(where, strlen(where), &target));
    target.port = target.port ?: 443;
    struct decision decision = decide_target(&grant, &target, NULL);
    if (!decision.allowed || !resolved)
        return decision;
    assert_true(address_parse(resolved, &address));
    return decide_address(&grant, &target, &address, false);
}

static bool allows(const char *rule, const char *where)
{
    char policy[400];

    int len = snprintf(policy, sizeof(policy), "{\"allow\": [\"%s\"]}", rule);
    assert_in_range(len, 0, sizeof(policy) - 1);
    return ask(policy, NULL, where, NULL).allowed;
}

/* The ways in which IPv6 can carry an IPv4 address. */
static void spell_in_v6(uint32_t v4, unsigned way, char text[INET6_ADDRSTRLEN])
{
    static const char *const prefixes[] = {
        "::ffff:", "::", "::ffff:0:", "64:ff9b::", "64:ff9b:1::", "2600::5efe:"};
    unsigned high = v4 >> 16, low = v4 & 0xffff;

    if (way < ARRAY_LEN(prefixes))
        snprintf(text, INET6_ADDRSTRLEN, "%s%x:%x", prefixes[way], high, low);
    else if (way == ARRAY_LEN(prefixes))
        snprintf(text, INET6_ADDRSTRLEN, "2002:%x:%x::1", high, low);
    else
        snprintf(text, INET6_ADDRSTRLEN, "2001:0:808:808::%x:%x", high ^ 0xffff, low ^ 0xffff);
}

static bool any_rule_opens(const char *address)
{
    bool v6 = strchr(address, ':');
    char policy[400], where[100];

    snprintf(where, sizeof(where), v6 ? "[%s]" : "%s", address);
    snprintf(policy, sizeof(policy),
             "{\"allow\": [\"*\", \"0.0.0.0/0\", \"::/0\", \"fc00::/7\", \"%s\"], "
             "\"resolve\": {\"pinned\": \"%s\"}}",
             address, address);
    return ask(policy, NULL, where, NULL).allowed || ask(policy, NULL, "pinned", address).allowed ||
           ask(policy, NULL, "any", address).allowed;
}

TEST(nothing_opens_metadata_in_any_spelling)
{
    static const uint32_t denied[] = {0xa9fea9fe, 0xa9fe0000, 0xa9feffff,
                                      0x646464c8, 0xc00000c0, 0xa83f8110};
    static const uint32_t neighbours[] = {0xa9fdffff, 0xa9ff0000, 0x646464c7, 0xc00000c1,
                                          0xa83f8111};
    char text[INET6_ADDRSTRLEN];

    for (size_t i = 0; i < ARRAY_LEN(denied) + ARRAY_LEN(neighbours); i++) {
        bool expected = i >= ARRAY_LEN(denied);
        uint32_t v4 = expected ? neighbours[i - ARRAY_LEN(denied)] : denied[i];
        assert_int_equal(any_rule_opens(inet_ntoa((struct in_addr){htonl(v4)})), expected);
        for (unsigned way = 0; way < 8; way++) {
            spell_in_v6(v4, way, text);
            assert_int_equal(any_rule_opens(text), expected);
        }
    }
    assert_false(any_rule_opens("fd00:ec2::254"));
    assert_true(any_rule_opens("fd00:ec3::254"));
    assert_false(allows("0.0.0.0/0", "2852039166") || allows("*", "0xA9.0xFE.43518") ||
                 allows("*", "metadata.google.internal."));
    assert_true(allows("0.0.0.0/0", "134744072"));
}

TEST(private_addresses_need_a_deliberate_rule)
{
    static const char *const private[] = {"127.0.0.1",   "10.255.255.255", "172.16.0.0",
                                          "192.168.1.1", "100.64.0.1",     "::1",
                                          "fd12::1",     "64:ff9b::a00:1", "28.18.0.1"};
    const char *everything = "{\"allow\": [\"*\", \"0.0.0.0/0\", \"::/0\"]}";

    for (size_t i = 0; i < ARRAY_LEN(private); i++) {
        assert_false(ask(everything, NULL, "name", private[i]).allowed);
        assert_true(any_rule_opens(private[i]));
    }
    assert_true(ask(everything, NULL, "name", "172.32.0.0").allowed);
    assert_true(ask("{\"allow\": [\"name\", \"10.0.0.0/8\"]}", NULL, "name", "10.1.2.3").allowed);
    assert_false(
        ask("{\"allow\": [\"name\", \"10.0.0.0/8\"]}", everything, "name", "10.1.2.3").allowed);
}

TEST(ranges_hold_at_their_edges)
{
    char text[64];
    struct rule rule;

    for (int round = 0; round < ROUNDS; round++) {
        unsigned bits = draw(33);
        uint32_t size = (uint32_t)((UINT64_C(1) << (32 - bits)) - 1),
                 first = (round % 8 ? draw(0) : UINT32_MAX) & ~size;
        const uint32_t probes[] = {first, first + size, first - 1, first + size + 1, draw(0),
                                   0,     UINT32_MAX};

        snprintf(text, sizeof(text), "%s/%u", inet_ntoa((struct in_addr){htonl(first)}), bits);
        assert_int_equal(rule_parse(&rule, text, &err), 0);
        for (size_t i = 0; i < ARRAY_LEN(probes); i++) {
            struct host host = {.is_address = true,
                                .address = address_from_v4(&(uint32_t){htonl(probes[i])})};
            assert_int_equal(rule_matches_host(&rule, &host),
                             probes[i] >= first && probes[i] <= first + size);
        }
    }
    assert_true(allows("2600::/33", "[2600:0:7fff:ffff:ffff:ffff:ffff:ffff]"));
    assert_false(allows("2600::/33", "[2600:0:8000::]") || allows("::/0", "8.8.8.8") ||
                 allows("0.0.0.0/0", "[2600::1]"));
}

/* From few letters, so that names often end alike. Returns the number of labels. */
static size_t draw_name(char text[32], char labels[4][3])
{
    size_t count = 1 + draw(4), len = 0;

    for (size_t i = count; i-- > 0;) {
        snprintf(labels[i], sizeof(labels[i]), "%s", (const char *[]){"a", "b", "ab"}[draw(3)]);
        for (const char *letter = labels[i]; *letter; letter++)
            text[len++] = (char)(draw(2) ? toupper(*letter) : *letter);
        if (i > 0 || draw(2))
            text[len++] = '.';
    }
    text[len] = '\0';
    return count;
}

TEST(names_match_by_whole_labels)
{
    unsigned matches = 0;

    for (int round = 0; round < ROUNDS; round++) {
        char rule[40] = "*.", name[32], rule_labels[4][3], name_labels[4][3];
        bool wild = draw(2);
        size_t rule_count = draw_name(rule + 2, rule_labels),
               name_count = draw_name(name, name_labels);

        bool expected = wild ? name_count > rule_count : name_count == rule_count;
        for (size_t i = 0; expected && i < rule_count; i++)
            expected = str_equal(rule_labels[i], name_labels[i]);
        assert_int_equal(allows(wild ? rule : rule + 2, name), expected);
        matches += expected;
    }
    assert_in_range(matches, ROUNDS / 100, ROUNDS / 2);
}

TEST(a_ceiling_only_narrows_and_a_denials_flag_works)
{
    for (int round = 0; round < ROUNDS / 4; round++) {
        char policies[2][100], name[32], labels[4][3], where[40];
        for (size_t i = 0; i < 2; i++) {
            draw_name(name, labels);
            snprintf(policies[i], sizeof(policies[i]), "{\"allow\": [\"*.%s:%u-%u\"]}", labels[0],
                     1 + draw(2), 2 + draw(2));
        }
        draw_name(name, labels);
        snprintf(where, sizeof(where), "%s:%u", name, 1 + draw(3));

        struct decision alone = ask(policies[0], NULL, where, NULL);
        assert_int_equal(ask(policies[0], policies[1], where, NULL).allowed,
                         alone.allowed && ask(policies[1], NULL, where, NULL).allowed);
        assert_true(alone.allowed || allows(alone.flag + strlen("--allow "), where));
    }
}

TEST(hostile_names_do_not_parse)
{
    static const char *const hostile[] = {
        "a.test\r\nb.test", "a.test@b.test", "[a.test]",  "a.test..",       ".a.test",   "a..test",
        "a.test/",          "a test",        "a%2etest",  "[::1%lo]",       "[8.8.8.8]", "a.test:0",
        "a.test:65536",     "a.test:+80",    "1.2.3.4.5", "b\xc3\xbc.test", ""};
    struct target target;

    for (size_t i = 0; i < ARRAY_LEN(hostile); i++)
        assert_false(target_parse(hostile[i], strlen(hostile[i]), &target));
    assert_false(target_parse("b.test\0.a.test", 14, &target));
    assert_true(target_parse("A.Test.:80", 10, &target));
    assert_string_equal(target_format(&target).text, "a.test:80");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_opens_metadata_in_any_spelling),
        cmocka_unit_test(private_addresses_need_a_deliberate_rule),
        cmocka_unit_test(ranges_hold_at_their_edges),
        cmocka_unit_test(names_match_by_whole_labels),
        cmocka_unit_test(a_ceiling_only_narrows_and_a_denials_flag_works),
        cmocka_unit_test(hostile_names_do_not_parse),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
