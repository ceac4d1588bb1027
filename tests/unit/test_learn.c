/* Learning a policy from entries, and deciding what a person may be asked for. No socket is opened.
 */
#include "policy/decide.h"
#include "policy/learn.h"
#include "policy/narrow.h"
#include "policy/origin.h"
#include "unit.h"

#define NO_RULE "no rule in the sandbox's policy allows it"

static struct error err;

/* The log that a test is writing, and what has been learnt from it. */
static struct {
    json_t *entries, *result;
    unsigned holds;
    struct learner learner;
    struct policy policy;
} scene;

static int clear(void **state)
{
    (void)state;
    json_decref(scene.entries);
    json_decref(scene.result);
    learner_done(&scene.learner);
    policy_done(&scene.policy);
    memset(&scene, 0, sizeof(scene));
    return 0;
}

static void add(const char *event, json_t *fields)
{
    scene.entries = scene.entries ?: json_array();
    json_t *entry = json_pack("{s:s, s:s, s:s, s:o}", "event", event, "sandbox", "s1", "time",
                              "2030-01-01T00:00:00.000Z", "holds", labels_to_json(scene.holds));
    assert_int_equal(json_object_update_new(entry, fields), 0);
    json_array_append_new(scene.entries, entry);
}

static void start(const char *policy)
{
    add("sandbox", json_pack("{s:o}", "policy", json_loads(policy, 0, NULL)));
}

/* `request` is NULL for the connection. */
static void allow(const char *target, const char *request)
{
    add("network",
        json_pack("{s:s, s:s, s:s*}", "target", target, "verdict", "allow", "request", request));
}

static void refuse(const char *target, const char *reason)
{
    add("network",
        json_pack("{s:s, s:s, s:s}", "target", target, "verdict", "deny", "reason", reason));
}

/* Takes the action. */
static void rule_on(json_t *action, const char *state)
{
    json_int_t seq = (json_int_t)json_array_size(scene.entries);

    add("ask", json_pack("{s:o, s:o}", "approval", json_sprintf("t-%lld", seq), "action", action));
    add("approval",
        json_pack("{s:o, s:s}", "approval", json_sprintf("t-%lld", seq), "state", state));
}

static void end_log(const char *only, bool is_foreign)
{
    assert_int_equal(learner_read_entries(&scene.learner, scene.entries, only, is_foreign, &err),
                     0);
    json_array_clear(scene.entries);
    scene.holds = 0;
}

static const char *learn(void)
{
    end_log(NULL, false);
    assert_int_equal(learner_propose(&scene.learner, &scene.result, &err), 0);
    const char *text = json_get_text(scene.result, "policy", "");
    assert_int_equal(policy_load(&scene.policy, text, &err), 0);
    return text;
}

static struct target target_of(const char *text)
{
    struct target target;

    assert_true(target_parse(text, strlen(text), &target));
    return target;
}

static struct decision decide(const char *text, const char *method, const char *path)
{
    const struct target target = target_of(text);

    return decide_target(&(struct grant){.policy = &scene.policy}, &target,
                         &(struct http_request_line){method, path});
}

static bool allows(const char *target, const char *method, const char *path)
{
    return decide(target, method, path).allowed;
}

static bool is_marked(const char *target, const char *path)
{
    const struct rule *rule = decide(target, "GET", path).rule;

    assert_non_null(rule);
    const json_t *rules = json_object_get(scene.policy.json, "allow");
    return json_object_get(json_array_get(rules, (size_t)(rule - scene.policy.rules)),
                           "after_untrusted");
}

static bool has_note(const char *words)
{
    AUTO_FREE char *notes = json_dumps(json_object_get(scene.result, "notes"), 0);

    return strstr(notes, words);
}

static const char *status_of(size_t index)
{
    return json_get_text(json_array_get(json_object_get(scene.result, "findings"), index), "status",
                         "");
}

TEST(neighbours_are_refused)
{
    allow("a.test:80", NULL);
    allow("a.test:80", "GET /");
    allow("a.test:80", "GET /v1/items");
    allow("a.test:80", "POST /v1/jobs");
    allow("a.test:443", NULL);
    refuse("b.test:5432", NO_RULE);
    refuse("c.test:443", "the sandbox's policy does not allow PUT /x there");
    refuse("d.test:53", "UDP is not carried");
    add("network",
        json_pack("{s:s, s:b, s:s}", "target", "sandbox:80", "inward", 1, "verdict", "allow"));
    learn();
    assert_true(allows("a.test:80", "GET", "/") && allows("a.test:80", "GET", "/v1/items?page=2") &&
                allows("a.test:80", "POST", "/v1/jobs") && allows("b.test:5432", "GET", "/") &&
                allows("c.test:443", "PUT", "/x"));
    assert_false(decide("a.test:443", "GET", "/any").by_request);
    assert_false(allows("a.test:80", "GET", "/other") ||
                 allows("a.test:80", "GET", "/v1/items/1") ||
                 allows("a.test:80", "POST", "/v1/items") || allows("a.test:81", "GET", "/") ||
                 allows("x.a.test:80", "GET", "/") || allows("c.test:443", "GET", "/x") ||
                 allows("d.test:53", "GET", "/") || allows("sandbox:80", "GET", "/"));
    assert_true(json_is_true(json_object_get(scene.result, "complete")));
}

TEST(private_addresses_are_never_proposed)
{
    static const char *const targets[] = {"169.254.169.254:80",
                                          "2852039166:80",
                                          "0xa9.0xfe.0xa9.0xfe:80",
                                          "[::ffff:a9fe:a9fe]:80",
                                          "[64:ff9b::a9fe:a9fe]:80",
                                          "[fd00:ec2::254]:80",
                                          "METADATA.google.internal.:80",
                                          "100.100.100.200:80",
                                          "127.1:80",
                                          "0177.0.0.1:81",
                                          "[::1]:80",
                                          "0.0.0.0:80",
                                          "10.0.0.5:22",
                                          "[2002:a00:5::]:80",
                                          "localhost:80",
                                          "db.localhost:80",
                                          "metadata:80",
                                          "169.254.169.254.dns.test:80",
                                          "10-0-0-5.dns.test:80"};

    start(
        "{\"allow\": [\"169.254.169.254\"], \"resolve\": {\"pinned.test\": \"169.254.169.254\"}}");
    for (size_t i = 0; i < ARRAY_LEN(targets); i++) {
        refuse(targets[i], NO_RULE);
        allow(targets[i], NULL);
    }
    refuse("pinned.test:80", NO_RULE);
    allow("rebound.test:443", NULL);
    refuse("rebound.test:80", "it resolves to 10.0.0.5, a private address that ...");
    refuse("cloud.test:443", NO_RULE);
    refuse("cloud.test:80", "169.254.169.254 is a cloud metadata, link-local or multicast address");
    refuse("192.0.2.1:80", NO_RULE);
    assert_null(strstr(learn(), "resolve"));
    assert_int_equal(scene.policy.rule_count, 1);
    assert_true(allows("192.0.2.1:80", "GET", "/"));
    assert_string_equal(status_of(0), "private");
}

TEST(the_operators_settings_are_kept_for_what_was_used)
{
    static const char policy[] =
        "{\"allow\": [\"*.test\", \"10.0.0.0/8:22\"], \"max_transfer\": \"20G\","
        "\"resolve\": {\"a.test\": \"127.0.0.1\", \"unused.test\": \"127.0.0.2\"},"
        "\"private_hosts\": [\"hr.test\"], \"trusted_hosts\": [\"a.test\"],"
        "\"secrets\": [{\"name\": \"KEY\", \"host\": \"a.test\"},"
        "{\"name\": \"UNUSED\", \"host\": \"b.test\"}]}";

    for (int is_foreign = 0; is_foreign <= 1; is_foreign++) {
        clear(NULL);
        start(policy);
        allow("a.test:443", "GET /");
        allow("10.0.0.5:22", NULL);
        end_log(NULL, is_foreign);
        assert_null(strcasestr(learn(), "unused"));
        assert_true(allows("10.0.0.5:22", "GET", "/") && !allows("10.0.0.6:22", "GET", "/"));
        assert_true(scene.policy.pin_count == 1 && scene.policy.private.count == 1 &&
                    scene.policy.trusted.count == 0 && scene.policy.max_transfer_bytes == 20 * GIB);
        assert_int_equal(scene.policy.secret_count, !is_foreign);
    }
}

TEST(what_a_person_denied_is_left_out)
{
    start("{\"allow\": [{\"host\": \"pay.test\", \"ask\": true}]}");
    rule_on(json_pack("{s:s}", "target", "no.test:443"), "denied");
    rule_on(json_pack("{s:s}", "target", "yes.test:443"), "approved");
    allow("pay.test:443", NULL);
    rule_on(json_pack("{s:s, s:s}", "origin", "https://pay.test:443", "head",
                      "POST /pay?to=7 HTTP/1.1\r\n"),
            "denied");
    refuse("pay.test:443", "its approval was denied");
    end_log(NULL, false);
    refuse("no.test:443", NO_RULE);
    learn();
    assert_int_equal(scene.policy.rule_count, 1);
    assert_true(allows("yes.test:443", "GET", "/"));
    assert_string_equal(status_of(0), "refused");
}

TEST(marks_follow_the_first_asking)
{
    scene.holds = LABEL_UNTRUSTED; /* a connection's entry has the labels of its response */
    allow("first.test:80", NULL);
    allow("first.test:80", "GET /a");
    allow("first.test:80", "GET /b");
    allow("later.test:443", NULL);
    allow("both.test:443", NULL);
    end_log(NULL, false);
    allow("both.test:443", NULL);
    learn();
    assert_false(is_marked("first.test:80", "/a") || is_marked("both.test:443", "/"));
    assert_true(is_marked("first.test:80", "/b") && is_marked("later.test:443", "/"));
}

TEST(unread_tls_wins_over_requests)
{
    allow("mixed.test:443", NULL);
    refuse("read.test:443", NO_RULE);
    end_log(NULL, false);
    start("{\"allow\": [{\"host\": \"*.test\", \"methods\": [\"GET\"]}]}");
    allow("mixed.test:443", "GET /a");
    allow("read.test:443", "GET /a");
    allow("idle.test:443", NULL);
    learn();
    assert_false(decide("mixed.test:443", "GET", "/a").by_request);
    assert_true(allows("mixed.test:443", "PUT", "/b") && allows("read.test:443", "GET", "/a"));
    assert_false(allows("read.test:443", "GET", "/b") || allows("idle.test:443", "GET", "/"));
}

TEST(odd_paths_are_covered_and_no_more)
{
    char cut[400];

    snprintf(cut, sizeof(cut), "GET /long/%0389d", 0);
    allow("a.test:80", cut);
    allow("a.test:80", "GET /glob/*.txt");
    allow("a.test:80", "GET /users/[$USER_ID]/name");
    allow("a.test:80", "GET /quote\"d/a%20b");
    allow("npm.test:80", "GET /@types%2fnode");
    allow("npm.test:80", "PUT /left-pad");
    allow("npm.test:80", "OPTIONS *");
    learn();
    assert_true(
        allows("a.test:80", "GET", "/long/0001") && allows("a.test:80", "GET", "/glob/*.txt") &&
        allows("a.test:80", "GET", "/quote\"d/a%20b") &&
        allows("npm.test:80", "GET", "/@types%2fnode") && allows("npm.test:80", "OPTIONS", "*"));
    assert_false(allows("a.test:80", "GET", "/other") || allows("npm.test:80", "PUT", "/other"));
    assert_true(allows("a.test:80", "GET", "/users/1234/name"));
    assert_true(has_note("any path") && has_note("beneath /glob/"));
}

TEST(only_the_crowded_folder_is_widened)
{
    char text[100];

    for (int i = 0; i < 20000; i++) {
        snprintf(text, sizeof(text), "GET /files/%d/data.bin", i);
        allow("a.test:80", text);
        snprintf(text, sizeof(text), "flood-%d.test:80", i);
        refuse(text, NO_RULE);
    }
    for (int i = 0; i < 500; i++) {
        snprintf(text, sizeof(text), "GET /api/v1/item-%d", i);
        allow("a.test:80", text);
    }
    allow("last.test:443", NULL);
    learn();
    assert_true(allows("a.test:80", "GET", "/files/19999/data.bin") &&
                allows("a.test:80", "GET", "/api/v1/item-499") &&
                allows("last.test:443", "GET", "/"));
    assert_false(allows("a.test:80", "GET", "/api/v1/item-500") ||
                 allows("a.test:80", "GET", "/x"));
    assert_true(has_note("prefixes stand for 20000") && has_note("no room for"));
    assert_true(json_is_false(json_object_get(scene.result, "complete")));
}

TEST(every_path_is_covered_whatever_the_tree)
{
    json_auto_t *paths = json_array();

    for (int i = 0; i < 6000; i++) {
        AUTO_BUFFER struct buffer line = {0};
        buffer_printf(&line, "GET ");
        for (uint32_t depth = 1 + draw(5); depth > 0; depth--)
            buffer_printf(&line, "/%u%s", draw(12), draw(9) ? "" : "-x");
        buffer_printf(&line, "%s", draw(4) ? "" : "/");
        allow("a.test:80", buffer_text(&line));
        json_array_append_new(paths, json_string(buffer_text(&line) + strlen("GET ")));
    }
    learn();
    for (size_t i = 0; i < json_array_size(paths); i++)
        assert_true(allows("a.test:80", "GET", json_text_at(paths, i)));
    assert_false(allows("a.test:80", "GET", "/12"));
}

TEST(gaps_are_told_and_other_sandboxes_are_not_learnt)
{
    allow("a.test:443", NULL);
    add("network",
        json_pack("{s:s, s:s, s:s}", "sandbox", "s2", "target", "b.test:443", "verdict", "allow"));
    add("omitted", json_pack("{s:{s:i}}", "counts", "network", 7));
    end_log("s1", false);
    learn();
    assert_true(allows("a.test:443", "GET", "/") && !allows("b.test:443", "GET", "/"));
    assert_true(json_is_false(json_object_get(scene.result, "complete")) && has_note("incomplete"));
}

static bool would_ask(const struct policy *policy, const char *ceiling_text, const char *text)
{
    AUTO_POLICY struct policy ceiling = {0};
    const struct target target = target_of(text);

    assert_int_equal(policy_load(&ceiling, ceiling_text, &err), 0);
    return decide_unlisted(&(struct grant){policy, .ceiling = *ceiling_text ? &ceiling : NULL},
                           &target)
        .allowed;
}

TEST(nobody_is_asked_for_what_is_forbidden)
{
    static const char ceiling[] = "{\"allow\": [\"a.test\"]}";
    const struct policy *policy = &scene.policy;

    assert_int_equal(
        policy_load(&scene.policy,
                    "{\"ask_unlisted\": true, \"resolve\": {\"pin.test\": \"169.254.169.254\"}}",
                    &err),
        0);
    assert_true(would_ask(policy, "", "b.test:22") && would_ask(policy, "", "192.0.2.1:22") &&
                would_ask(policy, ceiling, "a.test:443"));
    assert_false(would_ask(policy, ceiling, "b.test:443") || would_ask(policy, "", "10.0.0.5:22") ||
                 would_ask(policy, "", "169.254.169.254:80") ||
                 would_ask(policy, "", "pin.test:80") ||
                 would_ask(policy, "", "metadata.google.internal:80"));
}

static int narrow(const char *grant_text, const char *asked_text)
{
    AUTO_POLICY struct policy grant = {0};
    AUTO_POLICY struct policy asked = {0};

    policy_done(&scene.policy);
    assert_int_equal(policy_load(&grant, grant_text, &err), 0);
    assert_int_equal(policy_load(&asked, asked_text, &err), 0);
    return policy_narrow(&grant, &asked, &scene.policy, &err);
}

TEST(questions_stay_within_the_grant)
{
    static const char grant[] = "{\"allow\": [\"*.a.test\"]}";

    assert_int_equal(narrow(grant, "{\"ask_unlisted\": true}"), -EPERM);
    assert_int_equal(narrow(grant, "{\"ask_unlisted\": [\"b.test\"]}"), -EPERM);
    assert_int_equal(narrow(grant, "{\"allow\": [], \"ask_unlisted\": true}"), 0);
    assert_true(would_ask(&scene.policy, "", "x.a.test:443") &&
                !would_ask(&scene.policy, "", "b.test:443"));
    assert_int_equal(narrow("{\"ask_unlisted\": true}", "{\"allow\": []}"), 0);
    assert_true(would_ask(&scene.policy, "", "b.test:443"));
    assert_int_equal(narrow("{\"ask_unlisted\": true}", "{\"ask_unlisted\": false}"), 0);
    assert_false(would_ask(&scene.policy, "", "b.test:443"));
}

TEST(an_exact_path_stays_exact_beneath_a_grant)
{
    static const char grant[] =
        "{\"allow\": [{\"host\": \"a.test\", \"paths\": [\"/v1\"], \"exact\": true}]}";

    assert_int_equal(narrow(grant, "{\"allow\": [{\"host\": \"a.test\", \"paths\": [\"/v1/a\"]}]}"),
                     -EPERM);
    assert_int_equal(narrow(grant, "{\"allow\": [{\"host\": \"a.test\", \"paths\": [\"/v1\"]}]}"),
                     0);
    assert_true(allows("a.test:80", "GET", "/v1") && !allows("a.test:80", "GET", "/v1/a"));
}

TEST(a_host_must_stand_whole)
{
    static const char *const texts[] = {"a.test",   "see https://a.test:8/x", "bob@a.test.",
                                        "x.a.test", "a.test.evil.test",       "ba.test a.tests"};

    for (size_t i = 0; i < ARRAY_LEN(texts); i++)
        assert_int_equal(origin_holds(texts[i], strlen(texts[i]), VALUE_HOST, "a.test"), i < 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(neighbours_are_refused, clear),
        cmocka_unit_test_teardown(private_addresses_are_never_proposed, clear),
        cmocka_unit_test_teardown(the_operators_settings_are_kept_for_what_was_used, clear),
        cmocka_unit_test_teardown(what_a_person_denied_is_left_out, clear),
        cmocka_unit_test_teardown(marks_follow_the_first_asking, clear),
        cmocka_unit_test_teardown(unread_tls_wins_over_requests, clear),
        cmocka_unit_test_teardown(odd_paths_are_covered_and_no_more, clear),
        cmocka_unit_test_teardown(only_the_crowded_folder_is_widened, clear),
        cmocka_unit_test_teardown(every_path_is_covered_whatever_the_tree, clear),
        cmocka_unit_test_teardown(gaps_are_told_and_other_sandboxes_are_not_learnt, clear),
        cmocka_unit_test_teardown(nobody_is_asked_for_what_is_forbidden, clear),
        cmocka_unit_test_teardown(questions_stay_within_the_grant, clear),
        cmocka_unit_test_teardown(an_exact_path_stays_exact_beneath_a_grant, clear),
        cmocka_unit_test(a_host_must_stand_whole),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
