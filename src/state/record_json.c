/* The one reader and the one writer of a record's stored form, a JSON object.
 *
 * It is kept in state.db and in a cluster's store, so keys can be added and never changed. "state"
 * is only "running", "hibernated", "paused" or "ended"; state_of() tells the rest from the other
 * keys.
 */
#include "state/record.h"

#include "policy/labels.h"

enum kind {
    KIND_TEXT,
    KIND_HEX, /* text that becomes part of a path */
    KIND_NUMBER,
    KIND_FLAG,
    KIND_STRING, /* this and the rest are kept as JSON */
    KIND_OBJECT,
    KIND_LIST,
    KIND_BOOLEAN,
};

enum presence {
    REQUIRED,
    ALWAYS, /* written even if it is empty, but older records may lack it */
    IF_SET,
};

struct member {
    const char *key;
    size_t offset, size;
    enum kind kind;
    enum presence presence;
};

#define AT(name) offsetof(struct record, name), sizeof(((struct record *)NULL)->name)

static const struct member members[] = {
    {"id", AT(id), KIND_HEX, REQUIRED},
    {"owner", AT(owner), KIND_TEXT, REQUIRED},
    {"token", AT(token), KIND_TEXT, REQUIRED},
    {"traffic_token", AT(traffic_token), KIND_TEXT, IF_SET},
    {"idempotency", AT(idempotency.text), KIND_TEXT, IF_SET},
    {"alias", AT(alias), KIND_TEXT, ALWAYS},
    {"template", AT(template), KIND_TEXT, ALWAYS},
    {"engine", AT(engine), KIND_TEXT, REQUIRED},
    {"image", AT(image.text), KIND_HEX, REQUIRED},
    {"kit", AT(runtime_copy.text), KIND_HEX, ALWAYS},
    {"protocol", AT(protocol), KIND_NUMBER, IF_SET},
    {"has_no_disk", AT(has_no_disk), KIND_FLAG, ALWAYS},
    {"mounts", offsetof(struct record, mounts), 0, KIND_STRING, IF_SET},
    {"live", AT(session), KIND_HEX, IF_SET},
    {"unsettled", AT(is_unsettled), KIND_FLAG, IF_SET},
    {"started_ms", AT(started_ms), KIND_NUMBER, REQUIRED},
    {"end_ms", AT(end_ms), KIND_NUMBER, REQUIRED},
    {"paused_ms", AT(paused_ms), KIND_NUMBER, IF_SET},
    {"moved_end_ms", AT(drained_end_ms), KIND_NUMBER, IF_SET},
    {"retention_s", AT(retention_s), KIND_NUMBER, ALWAYS},
    {"auto_pause", AT(auto_pause), KIND_FLAG, ALWAYS},
    {"auto_pause_memory", AT(auto_pause_memory), KIND_FLAG, ALWAYS},
    {"auto_resume", AT(auto_resume), KIND_FLAG, ALWAYS},
    {"ended_ms", AT(ended_ms), KIND_NUMBER, IF_SET},
    {"policy", offsetof(struct record, policy), 0, KIND_STRING, REQUIRED},
    {"public_only", AT(public_only), KIND_FLAG, ALWAYS},
    {"policy_in_doubt", AT(is_policy_in_doubt), KIND_FLAG, IF_SET},
    {"network", offsetof(struct record, network), 0, KIND_OBJECT, ALWAYS},
    {"internet", offsetof(struct record, internet), 0, KIND_BOOLEAN, ALWAYS},
    {"task", AT(task), KIND_TEXT, IF_SET},
    {"transferred", AT(transferred_bytes), KIND_NUMBER, IF_SET},
    {"denials", offsetof(struct record, denials), 0, KIND_LIST, IF_SET},
    {"denials_unlisted", AT(denials_unlisted), KIND_NUMBER, IF_SET},
    {"used_memory", AT(used_memory_bytes), KIND_NUMBER, IF_SET},
    {"used_disk", AT(used_disk_bytes), KIND_NUMBER, IF_SET},
    {"secrets", offsetof(struct record, secrets), 0, KIND_LIST, IF_SET},
    {"headers", offsetof(struct record, headers), 0, KIND_LIST, IF_SET},
    {"seed", AT(seed), KIND_HEX, IF_SET},
    {"created_ms", AT(created_ms), KIND_NUMBER, IF_SET},
    {"keyring", AT(keyring.text), KIND_HEX, IF_SET},
    {"env", offsetof(struct record, env), 0, KIND_OBJECT, IF_SET},
    {"metadata", offsetof(struct record, metadata), 0, KIND_OBJECT, REQUIRED},
    {"from", offsetof(struct record, from), 0, KIND_OBJECT, IF_SET},
    {"name", AT(name), KIND_TEXT, IF_SET},
    {"named", AT(is_named), KIND_FLAG, IF_SET},
    {"source", AT(source), KIND_TEXT, IF_SET},
};

static const struct member limits_members[] = {
    {"memory", AT(limits.memory_bytes), KIND_NUMBER, REQUIRED},
    {"cpu_milli", AT(limits.cpu_milli), KIND_NUMBER, REQUIRED},
    {"pids", AT(limits.pids), KIND_NUMBER, REQUIRED},
    {"disk", AT(limits.disk_bytes), KIND_NUMBER, REQUIRED},
};

static const struct member saved_members[] = {
    {"folder", AT(saved.folder), KIND_HEX, IF_SET},
    {"bundle", AT(saved.archive), KIND_HEX, IF_SET},
    {"memory", AT(saved.memory), KIND_FLAG, REQUIRED},
};

/* The keys that are not in `members`. */
static const char *const other_keys[] = {"state", "limits", "saved", "labels", "cause"};

/* What each state's record has, and lacks. */
static const struct shape_of_state {
    enum record_state state;
    const char *stored_as;
    bool session, folder, archive, drained, name;
} shapes[] = {
    {RECORD_RUNNING, "running", .session = true},
    {RECORD_HIBERNATED, "hibernated", .folder = true},
    {RECORD_FROZEN, "paused", .session = true},
    {RECORD_SAVED, "paused", .folder = true},
    {RECORD_STORED, "paused", .archive = true},
    {RECORD_DRAINED, "paused", .folder = true, .drained = true},
    {RECORD_DRAINED_STORED, "paused", .archive = true, .drained = true},
    {RECORD_ENDED, "ended", .session = false},
    {RECORD_SNAPSHOT, "running", .folder = true, .name = true},
    {RECORD_SNAPSHOT_STORED, "running", .archive = true, .name = true},
};

static enum record_state state_of(const struct record *record, const char *stored_as)
{
    for (size_t i = 0; i < ARRAY_LEN(shapes); i++) {
        const struct shape_of_state *shape = &shapes[i];
        if (str_equal(shape->stored_as, stored_as) && shape->session == (*record->session != 0) &&
            shape->folder == (*record->saved.folder != 0) &&
            shape->archive == (*record->saved.archive != 0) &&
            shape->drained == (record->drained_end_ms != 0) && shape->name == (*record->name != 0))
            return shape->state;
    }
    return RECORD_NONE;
}

static int read_text(const struct member *member, const json_t *value, char *text,
                     struct error *err)
{
    const char *given = json_string_value(value);

    if (!given || json_string_length(value) >= member->size)
        return err_set(err, -EIO, "\"%s\" must be text of at most %zu bytes", member->key,
                       member->size - 1);
    if (member->kind == KIND_HEX && given[strspn(given, "0123456789abcdef")])
        return err_set(err, -EIO, "\"%s\" must be hexadecimal digits", member->key);
    if (member->presence == REQUIRED && !*given)
        return err_set(err, -EIO, "\"%s\" is empty", member->key);
    snprintf(text, member->size, "%s", given);
    return 0;
}

static int read_member(const struct member *member, json_t *value, struct record *record,
                       struct error *err)
{
    void *place = (char *)record + member->offset;
    int64_t number = json_integer_value(value);

    switch (member->kind) {
    case KIND_TEXT:
    case KIND_HEX:
        return read_text(member, value, place, err);
    case KIND_NUMBER:
        if (!json_is_integer(value) || number < 0 || number > RECORD_NUMBER_MAX)
            return err_set(err, -EIO, "\"%s\" must be a whole number from 0 to 2^52", member->key);
        *(int64_t *)place = number;
        return 0;
    case KIND_FLAG:
        if (!json_is_boolean(value))
            return err_set(err, -EIO, "\"%s\" must be true or false", member->key);
        *(bool *)place = json_is_true(value);
        return 0;
    case KIND_STRING:
        if (!json_is_string(value))
            return err_set(err, -EIO, "\"%s\" must be text", member->key);
        break;
    case KIND_OBJECT:
        if (!json_is_object(value))
            return err_set(err, -EIO, "\"%s\" must be an object", member->key);
        break;
    case KIND_LIST:
        if (!json_is_array(value))
            return err_set(err, -EIO, "\"%s\" must be a list", member->key);
        break;
    case KIND_BOOLEAN:
        if (!json_is_boolean(value))
            return err_set(err, -EIO, "\"%s\" must be true or false", member->key);
        break;
    }
    record_set_json(place, json_incref(value));
    return 0;
}

static int read_members(const json_t *object, const struct member *list, size_t count,
                        struct record *record, struct error *err)
{
    if (!json_is_object(object))
        return err_set(err, -EIO, "it must be an object");
    for (size_t i = 0; i < count; i++) {
        json_t *value = json_object_get(object, list[i].key);
        if (!value || json_is_null(value)) {
            if (list[i].presence == REQUIRED)
                return err_set(err, -EIO, "\"%s\" is missing", list[i].key);
            continue;
        }
        int r = read_member(&list[i], value, record, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static json_t *unknown_members(const json_t *json)
{
    json_t *unknown = json_copy((json_t *)json);

    for (size_t i = 0; i < ARRAY_LEN(members); i++)
        json_object_del(unknown, members[i].key);
    for (size_t i = 0; i < ARRAY_LEN(other_keys); i++)
        json_object_del(unknown, other_keys[i]);
    return unknown;
}

static int read_all_members(const json_t *json, struct record *record, struct error *err)
{
    const json_t *limits = json_object_get(json, "limits"), *saved = json_object_get(json, "saved");
    const char *stored_as = json_get_text(json, "state", "");

    int r = read_members(json, members, ARRAY_LEN(members), record, err);
    if (r < 0)
        return r;
    r = read_members(limits, limits_members, ARRAY_LEN(limits_members), record, err);
    if (r < 0)
        return err_wrap(err, r, "\"limits\"");
    if (saved) {
        r = read_members(saved, saved_members, ARRAY_LEN(saved_members), record, err);
        if (r < 0)
            return err_wrap(err, r, "\"saved\"");
    }
    record->limits.writable = true;
    record->labels = labels_stored(json_object_get(json, "labels"));
    record->cause = ending_named(json_get_text(json, "cause", ""));
    record->unknown = unknown_members(json);
    record->state = state_of(record, stored_as);
    if (record->state == RECORD_NONE)
        return err_set(err, -EIO,
                       "the state \"%.20s\" is unknown, or does not fit \"live\", \"saved\", "
                       "\"moved_end_ms\" and \"name\"",
                       stored_as);
    return 0;
}

int record_read(const json_t *json, struct record *record, struct error *err)
{
    AUTO_RECORD(parsed);

    int r = read_all_members(json, &parsed, err);
    if (r < 0)
        return err_wrap(err, r, "the record of %.64s is damaged, or is from a later release",
                        json_get_text(json, "name", json_get_text(json, "id", "a sandbox")));
    record_replace(record, &parsed);
    return 0;
}

static json_t *value_of(const struct member *member, const struct record *record)
{
    const void *place = (const char *)record + member->offset;

    switch (member->kind) {
    case KIND_TEXT:
    case KIND_HEX:
        return json_string(place);
    case KIND_NUMBER:
        return json_integer(*(const int64_t *)place);
    case KIND_FLAG:
        return json_boolean(*(const bool *)place);
    default:
        return json_incref(*(json_t *const *)place) ?: json_null();
    }
}

static bool is_unset(const json_t *value)
{
    return json_is_null(value) || json_is_false(value) ||
           (json_is_integer(value) && json_integer_value(value) == 0) ||
           (json_is_string(value) && json_string_length(value) == 0);
}

/* Returns NULL if memory is short, or if some text is not UTF-8. */
static json_t *write_members(const struct member *list, size_t count, const struct record *record)
{
    json_auto_t *object = json_object();

    for (size_t i = 0; i < count; i++) {
        json_auto_t *value = value_of(&list[i], record);
        if (list[i].presence == IF_SET && is_unset(value))
            continue;
        if (json_object_set(object, list[i].key, value) < 0)
            return NULL;
    }
    return json_incref(object);
}

static json_t *write_all_members(const struct record *record)
{
    json_auto_t *json = write_members(members, ARRAY_LEN(members), record);
    json_t *others =
        json_pack("{s:s, s:o, s:o, s:s*, s:o*}", "state", record_state_name(record), "limits",
                  write_members(limits_members, ARRAY_LEN(limits_members), record), "labels",
                  labels_to_json(record->labels), "cause",
                  record->state == RECORD_ENDED ? ending_name(record->cause) : NULL, "named",
                  *record->name ? json_boolean(record->is_named) : NULL);

    if (json_object_update_new(json, others) < 0)
        return NULL;
    if (record_has_saved(record)) {
        json_t *saved = write_members(saved_members, ARRAY_LEN(saved_members), record);
        if (json_object_set_new(json, "saved", saved) < 0)
            return NULL;
    }
    if (record->unknown && json_object_update_missing(json, record->unknown) < 0)
        return NULL;
    return json_incref(json);
}

int record_write(const struct record *record, json_t **ret_json, struct error *err)
{
    json_auto_t *json = write_all_members(record);
    AUTO_RECORD(again);

    if (!json)
        return err_set(err, -ENOMEM, "write the record of %s: out of memory", record->id);
    int r = read_all_members(json, &again, err);
    if (r < 0)
        return err_wrap(err, r, "write the record of %s", record->id);
    if (again.state != record->state)
        return err_set(err, -EIO, "write the record of %s: its members do not fit its state",
                       record->id);
    *ret_json = json_incref(json);
    return 0;
}
