#include "unit.h"

#include "policy/labels.h"
#include "state/record.h"

/* What every record of the first release has. Single quotes stand for double ones. */
static const char common[] =
    "{'template':'base', 'alias':'base', 'labels':['trusted'], 'engine':'runsc', 'env':{},"
    " 'limits':{'memory':1073741824, 'cpu_milli':1000, 'pids':512, 'disk':1073741824},"
    " 'network':null, 'internet':null, 'public_only':false, 'policy':'{\\'allow\\':[]}',"
    " 'owner':'default', 'metadata':{}, 'auto_pause':false, 'auto_pause_memory':true,"
    " 'auto_resume':false, 'retention_s':0, 'started_ms':1798616412986, 'end_ms':1798616413795,"
    " 'id':'6e445c8f04de3e6e90fb', 'token':'cf93ca58ce6c6a9b57e823b30bc58207004839cad77698f4',"
    " 'image':'61c78d248ca0e6762bee9783b02a5ad39f315bc8f6de6d36f674ec80c880e113',"
    " 'kit':'a79f5249a693f001123bd9f20672bb3b0d799e1a60cac53893aef214f9870cde'}";

#define LIVE "'live':'ae34fe030525c995e46cf8a5'"
#define FOLDER "'saved':{'folder':'fe6f4e945102eafd542e', 'memory':true}"
#define ARCHIVE "'saved':{'bundle':'fe6f4e945102eafd542e', 'memory':false}"
#define RUNNING "'state':'running'"
#define PAUSED "'state':'paused', 'paused_ms':1798616413795"
#define MOVED "'moved_end_ms':1798620013134"
#define SOURCE "'source':'6e445c8f04de3e6e90fb'"

/* What each state adds. The first release stored all but the hibernated and the ended. */
static const char *const stored[RECORD_STATE_COUNT] = {
    [RECORD_RUNNING] = RUNNING "," LIVE,
    [RECORD_HIBERNATED] = "'state':'hibernated', 'used_memory':4096, 'used_disk':8192, " FOLDER,
    [RECORD_FROZEN] = PAUSED "," LIVE,
    [RECORD_SAVED] = PAUSED "," FOLDER,
    [RECORD_STORED] = PAUSED "," ARCHIVE,
    [RECORD_DRAINED] = PAUSED "," FOLDER "," MOVED,
    [RECORD_DRAINED_STORED] = PAUSED "," ARCHIVE "," MOVED,
    [RECORD_ENDED] = "'state':'ended', 'cause':'host stopped', 'ended_ms':1798616414461",
    [RECORD_SNAPSHOT] = RUNNING "," FOLDER "," SOURCE ", 'name':'kept', 'named':true",
    [RECORD_SNAPSHOT_STORED] =
        RUNNING "," ARCHIVE "," SOURCE ", 'name':'fe6f4e945102eafd542e', 'named':false",
};

static json_t *parse(const char *before, const char *text, const char *after)
{
    char all[2048];

    snprintf(all, sizeof(all), "%s%s%s", before, text, after);
    for (char *quote; (quote = strchr(all, '\''));)
        *quote = '"';
    json_t *json = json_loads(all, 0, NULL);
    assert_non_null(json);
    return json;
}

/* `changes` are members, which are added or replace those of their names. */
static json_t *document(enum record_state state, const char *changes)
{
    json_t *json = parse("", common, "");

    json_object_update_new(json, parse("{", stored[state], "}"));
    json_object_update_new(json, parse("{", changes, "}"));
    return json;
}

static struct record must_read(const json_t *json)
{
    struct record record = {0};
    struct error err;

    if (record_read(json, &record, &err) < 0)
        fail_msg("%s", err.text);
    return record;
}

static struct record sample(enum record_state state, const char *changes)
{
    json_auto_t *json = document(state, changes);

    return must_read(json);
}

static json_t *must_write(const struct record *record)
{
    json_t *json = NULL;
    struct error err;

    if (record_write(record, &json, &err) < 0)
        fail_msg("%s", err.text);
    return json;
}

static void assert_same(const json_t *written, const json_t *expected)
{
    AUTO_FREE char *a = json_dumps(written, JSON_SORT_KEYS);
    AUTO_FREE char *b = json_dumps(expected, JSON_SORT_KEYS);

    assert_string_equal(a, b);
}

static void assert_says(const struct error *err, const char *words)
{
    if (!strstr(err->text, words))
        fail_msg("'%s' lacks '%s'", err->text, words);
}

/* By event, unlike the table that it checks. What is absent is RECORD_NONE, and must be refused. */
static const enum record_state next[RECORD_EVENT_COUNT][RECORD_STATE_COUNT] = {
    [ON_START] = {[RECORD_NEW] = RECORD_RUNNING},
    [ON_ADJUST] = {[RECORD_RUNNING] = RECORD_RUNNING, [RECORD_HIBERNATED] = RECORD_HIBERNATED},
    [ON_HIBERNATE] = {[RECORD_RUNNING] = RECORD_HIBERNATED},
    [ON_FREEZE] = {[RECORD_RUNNING] = RECORD_FROZEN},
    [ON_SAVE] = {[RECORD_RUNNING] = RECORD_SAVED, [RECORD_HIBERNATED] = RECORD_SAVED},
    [ON_DRAIN] = {[RECORD_RUNNING] = RECORD_DRAINED,
                  [RECORD_HIBERNATED] = RECORD_DRAINED,
                  [RECORD_FROZEN] = RECORD_SAVED},
    [ON_SEND] = {[RECORD_SAVED] = RECORD_STORED,
                 [RECORD_DRAINED] = RECORD_DRAINED_STORED,
                 [RECORD_SNAPSHOT] = RECORD_SNAPSHOT_STORED},
    [ON_RESUME] = {[RECORD_HIBERNATED] = RECORD_RUNNING,
                   [RECORD_FROZEN] = RECORD_RUNNING,
                   [RECORD_SAVED] = RECORD_RUNNING,
                   [RECORD_STORED] = RECORD_RUNNING,
                   [RECORD_DRAINED] = RECORD_RUNNING,
                   [RECORD_DRAINED_STORED] = RECORD_RUNNING},
    [ON_CAPTURE] = {[RECORD_RUNNING] = RECORD_SNAPSHOT},
    [ON_COPY] = {[RECORD_SNAPSHOT] = RECORD_NEW, [RECORD_SNAPSHOT_STORED] = RECORD_NEW},
    [ON_ROLL_BACK] = {[RECORD_RUNNING] = RECORD_RUNNING, [RECORD_ENDED] = RECORD_RUNNING},
    [ON_END] = {[RECORD_RUNNING] = RECORD_ENDED,
                [RECORD_HIBERNATED] = RECORD_ENDED,
                [RECORD_FROZEN] = RECORD_ENDED,
                [RECORD_SAVED] = RECORD_ENDED,
                [RECORD_STORED] = RECORD_ENDED,
                [RECORD_DRAINED] = RECORD_ENDED,
                [RECORD_DRAINED_STORED] = RECORD_ENDED},
};

TEST(every_pair_of_state_and_event)
{
    for (enum record_state from = 0; from < RECORD_STATE_COUNT; from++) {
        for (enum record_event event = 0; event < RECORD_EVENT_COUNT; event++) {
            AUTO(record_done) struct record record = {.state = from};
            enum record_state to = next[event][from];
            int code = to == RECORD_NONE ? -EBUSY : 0;
            struct error err;

            assert_int_equal(record_check(&record, event, &err), code);
            assert_int_equal(record.state, from);
            assert_int_equal(record_apply(&record, event, &err), code);
            assert_int_equal(record.state, code < 0 ? from : to);
            if (code < 0)
                assert_says(&err, "the sandbox is ");
        }
    }
}

/* Gives a record what the work of a transition would, and takes nothing away. */
static void add_what_it_needs(struct record *record, enum record_state state)
{
    AUTO(record_done) struct record model = sample(state, "");

    if (*model.session)
        memcpy(record->session, model.session, sizeof(model.session));
    if (*model.name)
        memcpy(record->name, model.name, sizeof(model.name));
    if (record_has_saved(&model))
        record->saved = model.saved;
    if (model.drained_end_ms)
        record->drained_end_ms = model.drained_end_ms;
}

TEST(every_transition_leaves_a_record_that_reads_back_in_its_state)
{
    for (enum record_state from = 0; from < RECORD_STATE_COUNT; from++) {
        for (enum record_event event = 0; stored[from] && event < RECORD_EVENT_COUNT; event++) {
            enum record_state to = next[event][from];
            struct error err;
            if (!stored[to])
                continue;
            AUTO(record_done) struct record record = sample(from, "");
            add_what_it_needs(&record, to);
            assert_int_equal(record_apply(&record, event, &err), 0);
            json_auto_t *json = must_write(&record);
            AUTO(record_done) struct record again = must_read(json);
            assert_int_equal(again.state, to);
        }
    }
}

TEST(refusals_tell_a_client_what_to_do)
{
    AUTO(record_done) struct record record = sample(RECORD_SAVED, "");
    struct error err;

    record_check(&record, ON_CAPTURE, &err);
    assert_string_equal(err.text, "the sandbox is paused; resume it first");
    record_check(&record, ON_SAVE, &err);
    assert_string_equal(err.text, "the sandbox is paused already");
}

TEST(an_ending_drops_the_variables_and_leaves_the_original_alone)
{
    AUTO(record_done)
    struct record record = sample(RECORD_RUNNING, "'env':{'KEY':'x'}, 'idempotency':'ab'");
    AUTO(record_done) struct record last = record_copy(&record);
    struct error err;

    assert_int_equal(record_apply(&last, ON_END, &err), 0);
    json_auto_t *json = must_write(&last);
    assert_null(json_object_get(json, "env"));
    assert_null(json_object_get(json, "idempotency"));
    assert_string_equal(json_get_text(record.env, "KEY", ""), "x");
}

TEST(each_released_shape_opens_whole)
{
    for (enum record_state each = 0; each < RECORD_STATE_COUNT; each++) {
        if (!stored[each])
            continue;
        AUTO(record_done) struct record record = sample(each, "");
        assert_int_equal(record.state, each);
        assert_int_equal(record.protocol, 0);
        json_auto_t *written = must_write(&record);
        json_auto_t *expected = document(each, "'has_no_disk':false");
        assert_same(written, expected);
    }
}

/* The first release left a snapshot's "named" and "source" in the sandboxes made from it. */
TEST(released_copy_of_a_snapshot_is_a_sandbox)
{
    AUTO(record_done) struct record record = sample(RECORD_RUNNING, SOURCE ", 'named':true");

    assert_int_equal(record.state, RECORD_RUNNING);
}

TEST(every_member_makes_the_round_trip)
{
    json_auto_t *json =
        document(RECORD_DRAINED,
                 "'traffic_token':'t', 'idempotency':'ab', 'protocol':6, 'has_no_disk':true,"
                 "'unsettled':true, 'retention_s':60, 'auto_pause':true, 'auto_pause_memory':false,"
                 "'auto_resume':true, 'public_only':true, 'policy_in_doubt':true, 'internet':false,"
                 "'network':{'exposeLocalhostPorts':false}, 'task':'37a8eecf1eb77400.3', 'kit':'',"
                 "'labels':['untrusted', 'private'], 'env':{'A':'\\u00e9'}, 'metadata':{'k':'v'},"
                 "'from':{'sandbox':'ab', 'snapshot':'kept'}, 'of_a_later_release':[1, {}]");
    AUTO(record_done) struct record record = must_read(json);

    assert_string_equal(record.id, "6e445c8f04de3e6e90fb");
    assert_string_equal(record.saved.folder, "fe6f4e945102eafd542e");
    assert_string_equal(record.task, "37a8eecf1eb77400.3");
    assert_string_equal(record_policy(&record), "{\"allow\":[]}");
    assert_int_equal(record.limits.cpu_milli, 1000);
    assert_int_equal(record.drained_end_ms, 1798620013134);
    assert_int_equal(record.labels, LABELS_ALL);
    assert_true(record.saved.memory && record.is_unsettled && record_hides_loopback(&record));
    SET_TEXT(record.etag, "never stored");
    json_auto_t *written = must_write(&record);
    assert_same(written, json);
}

TEST(unreadable_labels_count_as_all_of_them)
{
    AUTO(record_done) struct record known = sample(RECORD_SAVED, "");
    AUTO(record_done) struct record unknown = sample(RECORD_SAVED, "'labels':['secret']");

    assert_int_equal(known.labels, 0);
    assert_int_equal(unknown.labels, LABELS_ALL);
}

TEST(due_dates)
{
    static const int64_t due_ms[RECORD_STATE_COUNT] = {
        [RECORD_RUNNING] = 1798616413795, [RECORD_HIBERNATED] = 1798616413795,
        [RECORD_FROZEN] = 1798616473795,  [RECORD_SAVED] = 1798616473795,
        [RECORD_STORED] = 1798616473795,
    };
    AUTO(record_done) struct record kept_for_ever = sample(RECORD_SAVED, "");

    for (enum record_state each = 0; each < RECORD_STATE_COUNT; each++) {
        if (!stored[each])
            continue;
        AUTO(record_done) struct record record = sample(each, "'retention_s':60");
        assert_int_equal(record_due_ms(&record), due_ms[each]);
    }
    assert_false(record_is_due(&kept_for_ever, INT64_MAX));
}

static void assert_refused(const json_t *json, const char *words)
{
    AUTO(record_done) struct record record = sample(RECORD_RUNNING, "");
    struct error err;

    assert_int_equal(record_read(json, &record, &err), -EIO);
    assert_says(&err, "is damaged");
    assert_says(&err, words);
    assert_int_equal(record.state, RECORD_RUNNING);
}

TEST(malformed_records_name_their_fault)
{
    static const char *const cases[][2] = {
        {"'id':7", "\"id\" must be text"},
        {"'id':'6e445c8f04de3e6e90fb0'", "\"id\" must be text of at most 20 bytes"},
        {"'token':''", "\"token\" is empty"},
        {"'owner':null", "the record of 6e445c8f04de3e6e90fb"},
        {"'image':'../x'", "\"image\" must be hexadecimal"},
        {"'saved':{'folder':'../x', 'memory':true}", "\"saved\": \"folder\" must be hexadecimal"},
        {"'saved':{'folder':'ab'}", "\"saved\": \"memory\" is missing"},
        {"'saved':'ab'", "\"saved\": it must be an object"},
        {"'limits':{'memory':1}", "\"limits\": \"cpu_milli\" is missing"},
        {"'end_ms':'soon'", "\"end_ms\" must be a whole number"},
        {"'end_ms':-1", "\"end_ms\" must be a whole number"},
        {"'retention_s':9223372036854775807", "\"retention_s\" must be a whole number"},
        {"'public_only':1", "\"public_only\" must be true or false"},
        {"'internet':'yes'", "\"internet\" must be true or false"},
        {"'policy':{}", "\"policy\" must be text"},
        {"'env':[]", "\"env\" must be an object"},
        {"'state':'asleep'", "the state \"asleep\""},
        {RUNNING, "the state \"running\""},
        {LIVE, "the state \"paused\""},
        {"'name':'kept'", "the record of kept"},
        {"'saved':{'folder':'ab', 'bundle':'ab', 'memory':true}", "the state \"paused\""},
    };
    static const char *const needed[] = {"id",    "owner",  "token",    "engine", "image",
                                         "state", "limits", "metadata", "policy", "saved"};
    json_auto_t *list = json_array();

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        json_auto_t *json = document(RECORD_SAVED, cases[i][0]);
        assert_refused(json, cases[i][1]);
    }
    for (size_t i = 0; i < ARRAY_LEN(needed); i++) {
        json_auto_t *json = document(RECORD_SAVED, "");
        json_object_del(json, needed[i]);
        assert_refused(json, needed[i]);
    }
    assert_refused(list, "must be an object");
}

TEST(record_that_would_read_back_differently_is_not_written)
{
    AUTO(record_done) struct record record = sample(RECORD_SAVED, "");
    json_t *unwritten = NULL;
    struct error err;

    json_decref(must_write(&record));
    record.state = RECORD_STORED;
    assert_int_equal(record_write(&record, &unwritten, &err), -EIO);
    assert_says(&err, "do not fit its state");
    record.state = RECORD_NEW;
    assert_int_equal(record_write(&record, &unwritten, &err), -EIO);
    assert_null(unwritten);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_of_state_and_event),
        cmocka_unit_test(every_transition_leaves_a_record_that_reads_back_in_its_state),
        cmocka_unit_test(refusals_tell_a_client_what_to_do),
        cmocka_unit_test(an_ending_drops_the_variables_and_leaves_the_original_alone),
        cmocka_unit_test(each_released_shape_opens_whole),
        cmocka_unit_test(released_copy_of_a_snapshot_is_a_sandbox),
        cmocka_unit_test(every_member_makes_the_round_trip),
        cmocka_unit_test(unreadable_labels_count_as_all_of_them),
        cmocka_unit_test(due_dates),
        cmocka_unit_test(malformed_records_name_their_fault),
        cmocka_unit_test(record_that_would_read_back_differently_is_not_written),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
