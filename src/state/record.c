#include "state/record.h"

#include "policy/policy.h"

/* Every change of state that there is. A pair that is not here is refused. */
static const struct transition {
    enum record_state from;
    enum record_event event;
    enum record_state to;
} transitions[] = {
    {RECORD_NEW, ON_START, RECORD_RUNNING},

    {RECORD_RUNNING, ON_ADJUST, RECORD_RUNNING},
    {RECORD_RUNNING, ON_HIBERNATE, RECORD_HIBERNATED},
    {RECORD_RUNNING, ON_FREEZE, RECORD_FROZEN},
    {RECORD_RUNNING, ON_SAVE, RECORD_SAVED},
    {RECORD_RUNNING, ON_DRAIN, RECORD_DRAINED},
    {RECORD_RUNNING, ON_CAPTURE, RECORD_SNAPSHOT},
    {RECORD_RUNNING, ON_ROLL_BACK, RECORD_RUNNING},
    {RECORD_RUNNING, ON_END, RECORD_ENDED},

    {RECORD_HIBERNATED, ON_ADJUST, RECORD_HIBERNATED},
    {RECORD_HIBERNATED, ON_SAVE, RECORD_SAVED},
    {RECORD_HIBERNATED, ON_DRAIN, RECORD_DRAINED},
    {RECORD_HIBERNATED, ON_RESUME, RECORD_RUNNING},
    {RECORD_HIBERNATED, ON_END, RECORD_ENDED},

    {RECORD_FROZEN, ON_DRAIN, RECORD_SAVED}, /* its owner paused it, so it stays paused */
    {RECORD_FROZEN, ON_RESUME, RECORD_RUNNING},
    {RECORD_FROZEN, ON_END, RECORD_ENDED},

    {RECORD_SAVED, ON_SEND, RECORD_STORED},
    {RECORD_SAVED, ON_RESUME, RECORD_RUNNING},
    {RECORD_SAVED, ON_END, RECORD_ENDED},

    {RECORD_STORED, ON_RESUME, RECORD_RUNNING},
    {RECORD_STORED, ON_END, RECORD_ENDED},

    {RECORD_DRAINED, ON_SEND, RECORD_DRAINED_STORED},
    {RECORD_DRAINED, ON_RESUME, RECORD_RUNNING},
    {RECORD_DRAINED, ON_END, RECORD_ENDED},

    {RECORD_DRAINED_STORED, ON_RESUME, RECORD_RUNNING},
    {RECORD_DRAINED_STORED, ON_END, RECORD_ENDED},

    {RECORD_ENDED, ON_ROLL_BACK, RECORD_RUNNING},

    {RECORD_SNAPSHOT, ON_SEND, RECORD_SNAPSHOT_STORED},
    {RECORD_SNAPSHOT, ON_COPY, RECORD_NEW},

    {RECORD_SNAPSHOT_STORED, ON_COPY, RECORD_NEW},
};

enum trait {
    HAS_SESSION = 1 << 0,
    HAS_SAVED = 1 << 1,
    IS_PAUSED = 1 << 2,
    IS_DRAINED = 1 << 3,
    IS_IN_STORE = 1 << 4,
    IS_SNAPSHOT = 1 << 5,
};

static const struct {
    const char *description; /* completes "the sandbox is" */
    unsigned traits;
} states[RECORD_STATE_COUNT] = {
    [RECORD_NONE] = {"unknown", 0},
    [RECORD_NEW] = {"not started", HAS_SAVED},
    [RECORD_RUNNING] = {"running", HAS_SESSION},
    [RECORD_HIBERNATED] = {"hibernated", HAS_SAVED},
    [RECORD_FROZEN] = {"paused", IS_PAUSED | HAS_SESSION},
    [RECORD_SAVED] = {"paused", IS_PAUSED | HAS_SAVED},
    [RECORD_STORED] = {"paused", IS_PAUSED | HAS_SAVED | IS_IN_STORE},
    [RECORD_DRAINED] = {"paused", IS_PAUSED | HAS_SAVED | IS_DRAINED},
    [RECORD_DRAINED_STORED] = {"paused", IS_PAUSED | HAS_SAVED | IS_DRAINED | IS_IN_STORE},
    [RECORD_ENDED] = {"ended", 0},
    [RECORD_SNAPSHOT] = {"a snapshot", IS_SNAPSHOT | HAS_SAVED},
    [RECORD_SNAPSHOT_STORED] = {"a snapshot", IS_SNAPSHOT | HAS_SAVED | IS_IN_STORE},
};

/* Each completes "it cannot be". */
static const char *const event_words[RECORD_EVENT_COUNT] = {
    [ON_START] = "started",  [ON_ADJUST] = "changed",
    [ON_FREEZE] = "frozen",  [ON_SAVE] = "saved",
    [ON_DRAIN] = "drained",  [ON_SEND] = "sent to the store",
    [ON_RESUME] = "resumed", [ON_CAPTURE] = "made into a snapshot",
    [ON_COPY] = "copied",    [ON_ROLL_BACK] = "rolled back",
    [ON_END] = "ended",      [ON_HIBERNATE] = "hibernated",
};

static bool has_trait(const struct record *record, enum trait trait)
{
    return (states[record->state].traits & trait) != 0;
}

static const struct transition *find_transition(enum record_state from, enum record_event event)
{
    for (size_t i = 0; i < ARRAY_LEN(transitions); i++) {
        if (transitions[i].from == from && transitions[i].event == event)
            return &transitions[i];
    }
    return NULL;
}

static int refuse(const struct record *record, enum record_event event, struct error *err)
{
    bool is_paused = has_trait(record, IS_PAUSED);

    if (is_paused && (event == ON_FREEZE || event == ON_SAVE))
        return err_set(err, -EBUSY, "the sandbox is paused already");
    if (is_paused && find_transition(RECORD_RUNNING, event))
        return err_set(err, -EBUSY, RECORD_IS_PAUSED);
    return err_set(err, -EBUSY, "the sandbox is %s, so it cannot be %s",
                   states[record->state].description, event_words[event]);
}

int record_check(const struct record *record, enum record_event event, struct error *err)
{
    if (!find_transition(record->state, event))
        return refuse(record, event, err);
    return 0;
}

static void clear_what_its_state_lacks(struct record *record)
{
    bool has_ended = record->state == RECORD_ENDED;

    if (!has_trait(record, HAS_SESSION)) {
        SET_TEXT(record->session, "");
        SET_TEXT(record->keyring.text, "");
    }
    if (!has_trait(record, HAS_SAVED))
        record->saved = (struct record_saved){0};
    if (!record_seems_running(record)) {
        record_set_json(&record->denials, NULL);
        record->denials_unlisted = 0;
    }
    if (!record_is_hibernated(record))
        record->used_memory_bytes = record->used_disk_bytes = 0;
    if (!has_trait(record, IS_IN_STORE))
        SET_TEXT(record->etag, "");
    if (!has_trait(record, IS_DRAINED))
        record->drained_end_ms = 0;
    if (!has_trait(record, IS_SNAPSHOT)) {
        SET_TEXT(record->name, "");
        SET_TEXT(record->source, "");
        record->is_named = false;
    }
    if (has_ended || has_trait(record, IS_SNAPSHOT)) {
        SET_TEXT(record->idempotency.text, "");
        record->is_unsettled = false;
    }
    if (has_ended)
        record_set_json(&record->env, NULL); /* variables may be credentials */
    else
        record->ended_ms = 0;
}

int record_apply(struct record *record, enum record_event event, struct error *err)
{
    const struct transition *transition = find_transition(record->state, event);

    if (!transition)
        return refuse(record, event, err);
    record->state = transition->to;
    clear_what_its_state_lacks(record);
    return 0;
}

void record_done(struct record *record)
{
    json_decref(record->mounts);
    json_decref(record->policy);
    json_decref(record->network);
    json_decref(record->internet);
    json_decref(record->denials);
    json_decref(record->secrets);
    json_decref(record->headers);
    json_decref(record->env);
    json_decref(record->metadata);
    json_decref(record->from);
    json_decref(record->unknown);
    *record = (struct record){0};
}

struct record record_copy(const struct record *record)
{
    json_incref(record->mounts);
    json_incref(record->policy);
    json_incref(record->network);
    json_incref(record->internet);
    json_incref(record->denials);
    json_incref(record->secrets);
    json_incref(record->headers);
    json_incref(record->env);
    json_incref(record->metadata);
    json_incref(record->from);
    json_incref(record->unknown);
    return *record;
}

void record_replace(struct record *record, const struct record *other)
{
    const struct record copy = record_copy(other);

    record_done(record);
    *record = copy;
}

void record_set_json(json_t **member, json_t *value)
{
    json_decref(*member);
    *member = value;
}

const char *record_state_name(const struct record *record)
{
    if (record->state == RECORD_ENDED)
        return "ended";
    if (record_is_hibernated(record))
        return "hibernated";
    /* A snapshot's record has always been a copy of its running sandbox's. */
    return has_trait(record, IS_PAUSED) ? "paused" : "running";
}

const char *record_listed_state(const struct record *record)
{
    if (record_is_hibernated(record) || record->state == RECORD_DRAINED_STORED)
        return "running";
    return record_state_name(record);
}

bool record_exists(const struct record *record)
{
    return record->state != RECORD_NONE;
}

bool record_is_running(const struct record *record)
{
    return record->state == RECORD_RUNNING;
}

bool record_is_hibernated(const struct record *record)
{
    return record->state == RECORD_HIBERNATED;
}

bool record_seems_running(const struct record *record)
{
    return record_is_running(record) || record_is_hibernated(record);
}

bool record_is_drained(const struct record *record)
{
    return has_trait(record, IS_DRAINED);
}

bool record_is_in_store(const struct record *record)
{
    return has_trait(record, IS_IN_STORE);
}

bool record_has_saved(const struct record *record)
{
    return *record->saved.folder || *record->saved.archive;
}

bool record_hides_loopback(const struct record *record)
{
    return json_is_false(json_object_get(record->network, "exposeLocalhostPorts"));
}

int64_t record_due_ms(const struct record *record)
{
    if (record_seems_running(record))
        return record->end_ms;
    if (!has_trait(record, IS_PAUSED) || record_is_drained(record) || record->retention_s == 0)
        return 0;
    return record->paused_ms + 1000 * record->retention_s;
}

bool record_is_due(const struct record *record, int64_t now_ms)
{
    int64_t due_ms = record_due_ms(record);

    return due_ms != 0 && due_ms <= now_ms;
}

const char *record_policy(const struct record *record)
{
    return json_string_value(record->policy) ?: "";
}

int record_set_policy(struct record *record, json_t *policy, struct error *err)
{
    AUTO_POLICY struct policy parsed = {0};
    AUTO_FREE char *text = NULL;
    struct json_place place;

    int r = policy_parse(&parsed, policy, &place, err);
    if (r < 0)
        return r;
    r = policy_dump(&parsed, &text, err);
    if (r < 0)
        return r;
    record_set_json(&record->policy, json_string(text));
    return 0;
}

const char *record_secret_name(const json_t *secret)
{
    const char *name = json_get_text(json_object_get(secret, "secret"), "name", "");

    return str_equal(name, "AWS_SECRET_ACCESS_KEY") ? "AWS_ACCESS_KEY_ID" : name;
}

void record_forget_keyring(struct record *record)
{
    record_set_json(&record->secrets, NULL);
    record_set_json(&record->headers, NULL);
    SET_TEXT(record->seed, "");
    record->created_ms = 0;
}

bool is_plain_name(const char *name)
{
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");

    return len > 0 && len <= OWNER_MAX && !name[len];
}
