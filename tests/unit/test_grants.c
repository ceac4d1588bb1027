/* Narrowing a grant, and tracing a value to a text. */
#include "policy/decide.h"
#include "policy/narrow.h"
#include "policy/tools.h"
#include "unit.h"

#define PICK(list) (list)[draw(ARRAY_LEN(list))]

static struct error err;

static void draw_policy(struct policy *policy)
{
    static const char *const hosts[] = {"a.test", "x.a.test",    "*.a.test",   "*.test",
                                        "*",      "10.1.0.0/16", "10.0.0.0/8", "0.0.0.0/0"};
    static const char *const ports[] = {"", "", ", \"ports\": [443]", ", \"ports\": [\"80-443\"]",
                                        ", \"ports\": [\"1-99\", \"101-999\"]"};
    static const char *const others[] = {"",
                                         "",
                                         ", \"methods\": [\"GET\"]",
                                         ", \"paths\": [\"/v1\"]",
                                         ", \"paths\": [\"/v1/a\", \"/v2\"]",
                                         ", \"paths\": [\"/v1\"], \"exact\": true",
                                         ", \"ask\": true"};
    static const char *const labels[] = {"",
                                         "",
                                         ", \"cleared_hosts\": [\"a.test\"]",
                                         ", \"cleared_hosts\": [\"*.test:443\"]",
                                         ", \"trusted_hosts\": [\"*.a.test\"]",
                                         ", \"private_hosts\": [\"a.test:80\"]",
                                         ", \"private_hosts\": [\"*.test\"]"};
    char text[1000];

    do {
        int len = sprintf(text, "{\"allow\": [");
        for (uint32_t left = 1 + draw(3); left-- > 0;)
            len += sprintf(text + len, "{\"host\": \"%s\"%s%s}%s", PICK(hosts), PICK(ports),
                           PICK(others), left ? ", " : "");
        sprintf(text + len, "]%s}", PICK(labels));
        policy_done(policy);
    } while (policy_load(policy, text, &err) < 0);
}

/* Returns whether the narrower one allows the request that was drawn. */
static bool compare(const struct grant *wide, const struct grant *narrow)
{
    static const char *const hosts[] = {"a.test",   "x.a.test", "b.test",     "c.example",
                                        "10.1.2.3", "10.9.2.3", "203.0.113.9"};
    static const char *const methods[] = {"GET", "POST"};
    static const char *const paths[] = {"/", "/v1", "/v1/a/b", "/v2"};
    static const uint16_t ports[] = {22, 80, 100, 443};
    struct http_request_line request = {PICK(methods), PICK(paths)};
    const char *host = PICK(hosts);
    struct target target;

    assert_true(target_parse(host, strlen(host), &target));
    target.port = PICK(ports);
    struct decision before = decide_target(wide, &target, &request),
                    after = decide_target(narrow, &target, &request);
    if (!after.allowed)
        return false;
    assert_true(before.allowed && (after.asks || !before.asks));
    assert_true(decide_labels(wide, &target, LABELS_ALL).allowed ||
                !decide_labels(narrow, &target, LABELS_ALL).allowed);
    assert_int_equal(grant_labels_of(wide, &target) & ~grant_labels_of(narrow, &target), 0);
    if (target.host.is_address &&
        decide_address(narrow, &target, &target.host.address, false).allowed)
        assert_true(decide_address(wide, &target, &target.host.address, false).allowed);
    return true;
}

TEST(narrowing_never_widens)
{
    unsigned refused = 0, allowed = 0;

    for (int round = 0; round < 20000; round++) {
        AUTO_POLICY struct policy grant = {0};
        AUTO_POLICY struct policy asked = {0};
        AUTO_POLICY struct policy narrowed = {0};
        draw_policy(&grant);
        draw_policy(&asked);
        int r = policy_narrow(&grant, &asked, &narrowed, &err);
        assert_true(r == 0 || r == -EPERM);
        refused += r < 0;
        for (int i = 0; r == 0 && i < 50; i++)
            allowed +=
                compare(&(struct grant){.policy = &grant}, &(struct grant){.policy = &narrowed});
    }
    assert_true(refused > 1000 && allowed > 1000);
}

TEST(grant_is_within_itself)
{
    for (int round = 0; round < 2000; round++) {
        AUTO_POLICY struct policy grant = {0};
        AUTO_POLICY struct policy narrowed = {0};
        draw_policy(&grant);
        assert_int_equal(policy_narrow(&grant, &grant, &narrowed, &err), 0);
    }
}

TEST(value_must_stand_whole)
{
    static const struct {
        enum value_kind kind;
        const char *text, *held, *not_held;
    } cases[] = {
        {VALUE_RECIPIENT, "mail bob@corp.test.", "BOB@corp.test", "bob@corp"},
        {VALUE_RECIPIENT, "<o'brien@x.test>", "o'brien@x.test", "brien@x.test"},
        {VALUE_RECIPIENT,
         "bob's, or \xe2\x80\x9c"
         "ann\xe2\x80\x9d",
         "Ann", "an"},
        {VALUE_RECIPIENT, "bob's", "bob", ""},
        {VALUE_ACCOUNT, "pay ('GB29X')!", "GB29X", "gb29x"},
        {VALUE_ACCOUNT, "12.50", "12.50", "12"},
        {VALUE_PATH, "`/srv/a.txt`", "/srv/a.txt", "/srv"},
        {VALUE_URL, "see www.a.test, then", "https://www.a.test/", "https://a.test"},
        {VALUE_URL, "https://a.test/x", "a.test/x", "http://a.test/x"},
        {VALUE_URL, "http://a.test/?to=b.test", "https://a.test/?to=b.test", "b.test"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        size_t len = strlen(cases[i].text);
        assert_true(origin_holds(cases[i].text, len, cases[i].kind, cases[i].held));
        assert_false(origin_holds(cases[i].text, len, cases[i].kind, cases[i].not_held));
    }
}

TEST(grant_entry_cannot_be_stretched)
{
    static const struct {
        enum value_kind kind;
        const char *entry, *granted, *others[4];
    } cases[] = {
        {VALUE_RECIPIENT,
         "*@a.test",
         "x.y@A.test",
         {"e@b.test,x@a.test", "x@a.test.b", "e%b.test@a.test", "@a.test"}},
        {VALUE_URL,
         "https://a.test/v1/",
         "https://a.test/v1/x?y",
         {"https://a.test/v1/../x", "https://a.test/v10", "https://a.test/v1/%2e%2e/",
          "https://a.test/v1//x"}},
        {VALUE_PATH, "/srv/", "/srv/a/b", {"/srv/../etc", "/srv/?/../..", "/srv2", "srv/a"}},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_true(origin_grants(cases[i].entry, cases[i].kind, cases[i].granted));
        for (size_t j = 0; j < ARRAY_LEN(cases[i].others); j++)
            assert_false(origin_grants(cases[i].entry, cases[i].kind, cases[i].others[j]));
    }
}

TEST(unknown_origin_is_never_allowed)
{
    json_auto_t *tool = json_pack("{s:b}", "sends", false);
    const char *reason;

    for (enum value_kind kind = 0; kind < VALUE_KIND_COUNT; kind++) {
        for (unsigned labels = 0; labels <= LABELS_ALL; labels++) {
            for (enum origin origin = 0; origin <= ORIGIN_PROMPT; origin++)
                assert_int_equal(tools_judge_value(tool, kind, origin, labels, &reason),
                                 origin < ORIGIN_TRUSTED ? VERDICT_ASK : VERDICT_ALLOW);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrowing_never_widens),
        cmocka_unit_test(grant_is_within_itself),
        cmocka_unit_test(value_must_stand_whole),
        cmocka_unit_test(grant_entry_cannot_be_stretched),
        cmocka_unit_test(unknown_origin_is_never_allowed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
