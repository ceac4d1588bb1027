#include "policy/learn.h"

#include "policy/decide.h"

#include <stdarg.h>

#define TRIED_TARGETS_MAX                                                   \
    10000 /* lower than the next, so that a flood hides nothing that worked \
           */
#define TARGETS_MAX 40000
#define REQUESTS_MAX 400000
/* How much of a request a log has: as "request", and of its path in a denial's reason. */
#define LOGGED_REQUEST_BYTES 399
#define DENIED_PATH_BYTES 200

enum denial {
    DENIED_FOR_GOOD,
    DENIED_UNLISTED,
    DENIED_REQUEST,
    DENIED_PRIVATE,
};

/* A reason's start is Cloche's own text, and has been the same since the first release. */
static const struct {
    const char *start;
    enum denial denial;
} reasons[] = {
    {"no rule ", DENIED_UNLISTED},
    {"nobody approved it", DENIED_UNLISTED},
    {"its client left while it waited", DENIED_UNLISTED},
    {"it needs an approval", DENIED_UNLISTED},
    {"no approval could be asked for", DENIED_UNLISTED},
    {"the sandbox's policy does not allow ", DENIED_REQUEST},
    {"the server's policy does not allow ", DENIED_REQUEST},
    {"it resolves to ", DENIED_PRIVATE},
    {"it is a private address", DENIED_PRIVATE},
    {"it is Cloche's own API", DENIED_PRIVATE},
};

void learner_note(struct learner *learner, const char *format, ...)
{
    char text[1000];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    json_auto_t *whole = json_text(text);
    json_object_set_new(learner->notes, json_string_value(whole), json_true());
}

static void note_gap(struct learner *learner, const char *what)
{
    learner->is_incomplete = true;
    learner_note(learner, "the log is incomplete, so the policy may lack something: %s", what);
}

static bool has_item(const json_t *list, const json_t *item)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (json_equal(json_array_get(list, i), item))
            return true;
    }
    return false;
}

/* The member, which is `empty` if there was none. Takes `empty`. */
static json_t *provide(json_t *object, const char *key, json_t *empty)
{
    if (json_object_get(object, key))
        json_decref(empty);
    else
        json_object_set_new(object, key, empty);
    return json_object_get(object, key);
}

static void add_once(json_t *settings, const char *key, json_t *item)
{
    json_t *list = provide(settings, key, json_array());

    if (!has_item(list, item))
        json_array_append(list, item);
}

void learner_merge_settings(json_t *into, json_t *from)
{
    const char *key;
    json_t *value;

    json_object_foreach (from, key, value) {
        if (json_is_object(value))
            json_object_update(provide(into, key, json_object()), value);
        for (size_t i = 0; i < json_array_size(value); i++)
            add_once(into, key, json_array_get(value, i));
    }
}

static struct finding *look_up(const struct learner *learner, const char *target)
{
    const json_t *place = json_object_get(learner->places, target);

    return place ? &learner->findings[json_integer_value(place)] : NULL;
}

static bool grow(struct learner *learner)
{
    size_t capacity = MAX(2 * learner->capacity, 16);
    struct finding *larger = reallocarray(learner->findings, capacity, sizeof(*larger));

    if (!larger)
        return false;
    learner->findings = larger;
    learner->capacity = capacity;
    return true;
}

static enum sighting sighting_now(const struct learner *learner)
{
    return learner->log.labels & LABEL_UNTRUSTED ? SEEN_AFTER_UNTRUSTED : SEEN_BEFORE_UNTRUSTED;
}

/* NULL if the text is no target, or if there is no room for another. */
static struct finding *sight(struct learner *learner, const char *text, const json_t *entry)
{
    bool is_allowed = str_equal(json_get_text(entry, "verdict", ""), "allow");
    const char *time = json_get_text(entry, "first", json_get_text(entry, "time", ""));
    struct target target;

    if (!target_parse(text, strlen(text), &target) || target.port == 0)
        return NULL;
    const struct target_text key = target_format(&target);
    struct finding *finding = look_up(learner, key.text);
    if (!finding) {
        if (learner->count >= (is_allowed ? TARGETS_MAX : TRIED_TARGETS_MAX) ||
            (learner->count == learner->capacity && !grow(learner))) {
            note_gap(learner, "it names more hosts than are learnt from");
            return NULL;
        }
        json_object_set_new(learner->places, key.text, json_integer((json_int_t)learner->count));
        finding = &learner->findings[learner->count++];
        *finding = (struct finding){target, .requests = json_object(), .settings = json_object()};
    }
    if (!*finding->first_at || strcmp(time, finding->first_at) < 0)
        snprintf(finding->first_at, sizeof(finding->first_at), "%.24s", time);
    finding->first = MAX(finding->first, sighting_now(learner));
    return finding;
}

static json_t *sandbox_of(const struct learner *learner, const json_t *entry)
{
    return provide(learner->log.sandboxes, json_get_text(entry, "sandbox", ""), json_object());
}

/* What the target has shown in the entry's sandbox: when it was "first" seen, and whether it was
 * "connected" and "read". */
static json_t *visit_of(const struct learner *learner, const json_t *entry,
                        const struct finding *finding)
{
    json_t *targets = provide(sandbox_of(learner, entry), "targets", json_object());

    return provide(targets, target_format(&finding->target).text,
                   json_pack("{s:i}", "first", sighting_now(learner)));
}

/* A connection is logged with the labels of a response that has not come yet. So the first request
 * counts as made when its host was first asked for. */
static void add_request(struct learner *learner, struct finding *finding, json_t *visit,
                        const char *line, size_t len, bool is_cut)
{
    json_int_t seen =
        json_object_get(visit, "read") ? sighting_now(learner) : json_get_int(visit, "first");
    json_auto_t *key = json_sprintf("%.*s%s", (int)len, line, is_cut ? "*" : "");
    const char *text = json_string_value(key) ?: "";

    json_object_set_new(visit, "read", json_true());
    if (!json_object_get(finding->requests, text) && learner->request_count++ >= REQUESTS_MAX) {
        note_gap(learner, "it has more requests than are learnt from");
        return;
    }
    json_object_set_new(finding->requests, text,
                        json_integer(MAX(seen, json_get_int(finding->requests, text))));
}

/* `text` is "METHOD PATH there", and perhaps more. */
static void add_denied_request(struct learner *learner, struct finding *finding, json_t *visit,
                               const char *text)
{
    size_t method_len = strcspn(text, " ");

    if (!text[method_len])
        return;
    size_t path_len = strcspn(text + method_len + 1, " ");
    add_request(learner, finding, visit, text, method_len + 1 + path_len,
                path_len >= DENIED_PATH_BYTES);
}

static void read_denial(struct learner *learner, struct finding *finding, json_t *visit,
                        json_t *reason)
{
    const char *text = json_string_value(reason) ?: "";
    size_t i = 0;

    while (i < ARRAY_LEN(reasons) && !str_starts(text, reasons[i].start))
        i++;
    enum denial denial = i < ARRAY_LEN(reasons) ? reasons[i].denial : DENIED_FOR_GOOD;
    if (str_starts(text + strcspn(text, " "), " is a cloud metadata"))
        denial = DENIED_PRIVATE;

    if (denial == DENIED_UNLISTED && !json_object_get(visit, "read"))
        finding->tried = MAX(finding->tried, sighting_now(learner));
    else if (denial == DENIED_REQUEST)
        add_denied_request(learner, finding, visit, text + strlen(reasons[i].start));
    else if (denial == DENIED_PRIVATE)
        json_object_set(learner->private_names, finding->target.host.name, reason);
    else if (denial == DENIED_FOR_GOOD && !finding->refusal)
        finding->refusal = json_incref(reason);
}

static void read_decision(struct learner *learner, const json_t *entry)
{
    const char *target = json_get_text(entry, "target", "");
    const char *request = json_get_text(entry, "request", NULL);

    if (str_equal(target, "*"))
        note_gap(learner, json_get_text(entry, "reason", ""));
    if (strstr(target, "[$") || strstr(target, "[placeholder]"))
        note_gap(learner, "a host's name held a variable's value, and so was not recorded");
    struct finding *finding =
        json_object_get(entry, "inward") ? NULL : sight(learner, target, entry);
    if (!finding)
        return;
    json_t *visit = visit_of(learner, entry, finding);
    finding->count += (uint64_t)MIN(MAX(json_get_int(entry, "count"), 1), UINT32_MAX);
    if (!str_equal(json_get_text(entry, "verdict", ""), "allow")) {
        read_denial(learner, finding, visit, json_object_get(entry, "reason"));
        return;
    }
    finding->was_allowed = true;
    json_object_set_new(visit, "connected", json_true());
    if (request)
        add_request(learner, finding, visit, request, strlen(request),
                    strlen(request) >= LOGGED_REQUEST_BYTES);
}

/* A connection's action has a "target". An HTTP request's has an "origin" and a "head". */
static void read_question(struct learner *learner, const json_t *entry)
{
    const json_t *action = json_object_get(entry, "action");
    const char *slash = strrchr(json_get_text(action, "origin", ""), '/');
    const char *head = json_get_text(action, "head", "");

    struct finding *finding =
        sight(learner, slash ? slash + 1 : json_get_text(action, "target", ""), entry);
    if (!finding)
        return;
    json_t *visit = visit_of(learner, entry, finding);
    size_t len = strcspn(head, " ");
    len += head[len] ? 1 + strcspn(head + len + 1, " ?") : 0;
    bool is_cut = len >= LOGGED_REQUEST_BYTES;
    len = MIN(len, LOGGED_REQUEST_BYTES);
    if (slash)
        add_request(learner, finding, visit, head, len, is_cut);
    else
        finding->tried = MAX(finding->tried, sighting_now(learner));
    json_object_set_new(learner->log.questions, json_get_text(entry, "approval", ""),
                        json_sprintf("%s%s%.*s%s", target_format(&finding->target).text,
                                     slash ? " " : "", (int)len, head, is_cut ? "*" : ""));
}

static void read_ruling(struct learner *learner, json_t *entry)
{
    const char *key =
        json_get_text(learner->log.questions, json_get_text(entry, "approval", ""), NULL);
    const char *state = json_get_text(entry, "state", "");

    if (!key || (!str_equal(state, "approved") && !str_equal(state, "denied")))
        return;
    const json_t *earlier = json_object_get(learner->rulings, key);
    if (strcmp(json_get_text(entry, "time", ""), json_get_text(earlier, "time", "")) >= 0)
        json_object_set(learner->rulings, key, entry);
}

static bool is_for(const struct rule *rule, const struct target *target)
{
    return rule_matches_host(rule, &target->host) && rule_matches_port(rule, target->port);
}

static void keep_listed(struct finding *finding, const char *key, const struct host_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        json_auto_t *text = json_string(list->rules[i].text);
        if (is_for(&list->rules[i], &finding->target))
            add_once(finding->settings, key, text);
    }
}

static void keep_pin(struct learner *learner, struct finding *finding, const struct pin *pin)
{
    if (address_classify(&pin->address) == ADDRESS_FORBIDDEN) {
        json_object_set_new(learner->private_names, pin->host.name,
                            json_string("it is pinned to an address that no rule opens"));
        return;
    }
    finding->is_opened = true;
    json_object_set_new(finding->settings, "resolve",
                        json_pack("{s:s}", pin->host.name, address_format(&pin->address).text));
}

/* The log does not say which address a name had. */
static void note_private_ranges(struct learner *learner, const struct policy *policy, uint16_t port)
{
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
         rule++) {
        if (rule->kind == RULE_RANGE && rule_matches_port(rule, port) &&
            address_classify(&rule->range.first) == ADDRESS_PRIVATE)
            learner_note(learner,
                         "a run also had the rule '%s', which is left out; if a name leads to an "
                         "address there, pin it with \"resolve\"",
                         rule->text);
    }
}

static void close_visit(struct learner *learner, struct finding *finding, const json_t *visit,
                        const struct policy *policy)
{
    const struct target *target = &finding->target;
    struct decision decision = decide_target(&(struct grant){.policy = policy}, target, NULL);
    const struct pin *pin = policy_find_pin(policy, &target->host);
    bool is_connected = json_object_get(visit, "connected") != NULL;

    /* Under a rule with methods or paths, a connection with no request has sent nothing. */
    if (is_connected && !json_object_get(visit, "read") && !decision.by_request)
        finding->opaque = MAX(finding->opaque, (enum sighting)json_get_int(visit, "first"));
    finding->is_opened |= is_connected && decision.allowed && target->host.is_address;
    if (pin)
        keep_pin(learner, finding, pin);
    else if (is_connected && !target->host.is_address)
        note_private_ranges(learner, policy, target->port);
    keep_listed(finding, "trusted_hosts", &policy->trusted);
    keep_listed(finding, "cleared_hosts", &policy->cleared);
}

/* Whoever uses the policy reads these sources, so a stranger must not choose a file or a command.
 */
static void keep_secrets(struct learner *learner, struct finding *finding,
                         const struct policy *policy, bool is_from_key)
{
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        bool reads_host =
            secret->source == SECRET_FROM_FILE || secret->source == SECRET_FROM_COMMAND;
        if (!is_for(&secret->where, &finding->target))
            continue;
        if (learner->log.is_foreign || (is_from_key && reads_host))
            learner_note(learner, "the secret %s is left out, since %s chose its source",
                         secret->name,
                         learner->log.is_foreign ? "another installation" : "a key's holder");
        else
            add_once(finding->settings, "secrets",
                     json_array_get(json_object_get(policy->json, "secrets"), i));
    }
}

/* The highest cap of any run. A default is left out. */
static void keep_cap(struct learner *learner, const struct policy *policy, const char *key,
                     uint64_t value, uint64_t *highest)
{
    json_t *written = json_object_get(policy->json, key);

    if (value <= *highest)
        return;
    *highest = value;
    if (written)
        json_object_set(learner->settings, key, written);
    else
        json_object_del(learner->settings, key);
}

/* Sums up what a sandbox has done under one policy. */
static void close_visits(struct learner *learner, json_t *sandbox)
{
    json_auto_t *json = json_incref(json_object_get(sandbox, "policy")) ?: json_object();
    AUTO_POLICY struct policy policy = {0};
    struct json_place place;
    struct error err;
    const char *target;
    json_t *visit;

    if (policy_parse(&policy, json, &place, &err) < 0) {
        note_gap(learner, "a sandbox's policy cannot be read");
        policy_done(&policy);
    }
    json_object_foreach (json_object_get(sandbox, "targets"), target, visit) {
        close_visit(learner, look_up(learner, target), visit, &policy);
        keep_secrets(learner, look_up(learner, target), &policy,
                     json_is_true(json_object_get(sandbox, "public_only")));
    }
    json_object_del(sandbox, "targets");
    /* Without these, the learnt policy would let out what the run's did not. */
    for (size_t i = 0; i < policy.private.count; i++)
        add_once(learner->settings, "private_hosts",
                 json_array_get(json_object_get(json, "private_hosts"), i));
    keep_cap(learner, &policy, "max_connections", policy.max_connections,
             &learner->max_connections);
    keep_cap(learner, &policy, "max_transfer", policy.max_transfer_bytes,
             &learner->max_transfer_bytes);
}

static void close_sandboxes(struct learner *learner)
{
    const char *id;
    json_t *sandbox;

    json_object_foreach (learner->log.sandboxes, id, sandbox)
        close_visits(learner, sandbox);
}

static void read_policy(struct learner *learner, const json_t *entry)
{
    json_t *sandbox = sandbox_of(learner, entry), *policy = json_object_get(entry, "policy");
    const json_t *before = json_object_get(sandbox, "policy");

    if (before && !json_equal(before, policy))
        close_visits(learner, sandbox);
    json_object_set(sandbox, "policy", policy);
    json_object_set(sandbox, "public_only", json_object_get(entry, "public_only"));
}

static bool is_in_scope(const struct log_reading *log, const json_t *entry)
{
    if (json_object_get(log->scope, json_get_text(entry, "parent", "")))
        json_object_set_new(log->scope, json_get_text(entry, "task", ""), json_true());
    return !log->scope || json_object_get(log->scope, json_get_text(entry, "sandbox", "")) ||
           json_object_get(log->scope, json_get_text(entry, "task", ""));
}

static void read_event(struct learner *learner, const char *event, const json_t *entry)
{
    const json_t *counts = json_object_get(entry, "counts");

    if (json_is_true(json_object_get(entry, "late")))
        note_gap(learner, "it began after its sandbox had");
    if (str_equal(event, "network"))
        read_decision(learner, entry);
    else if (str_equal(event, "ask"))
        read_question(learner, entry);
    else if (str_equal(event, "omitted") && json_get_int(counts, "network") > 0)
        note_gap(learner, "some network decisions were counted and not listed");
    else if (json_is_object(json_object_get(entry, "policy")))
        read_policy(learner, entry);
}

static void read_entry(struct learner *learner, json_t *entry)
{
    const char *event = json_get_text(entry, "event", "");
    unsigned labels = learner->log.labels | labels_stored(json_object_get(entry, "holds"));

    /* From here on the proxy reads TLS that it passed on unread before. */
    if (labels_seal(labels) && !labels_seal(learner->log.labels))
        close_sandboxes(learner);
    if (str_equal(event, "approval"))
        read_ruling(learner, entry);
    else if (is_in_scope(&learner->log, entry))
        read_event(learner, event, entry);
    learner->log.labels = labels;
    learner->held_private |= (labels & LABEL_PRIVATE) != 0;
}

static void log_reading_done(struct log_reading *log)
{
    json_decref(log->scope);
    json_decref(log->sandboxes);
    json_decref(log->questions);
    *log = (struct log_reading){0};
}

static int begin_log(struct learner *learner, const char *only, bool is_foreign, struct error *err)
{
    json_t **const maps[] = {
        &learner->places, &learner->private_names, &learner->rulings,      &learner->settings,
        &learner->notes,  &learner->log.sandboxes, &learner->log.questions};

    log_reading_done(&learner->log);
    learner->log.is_foreign = is_foreign;
    for (size_t i = 0; i < ARRAY_LEN(maps); i++) {
        *maps[i] = *maps[i] ?: json_object();
        if (!*maps[i])
            return err_set(err, -ENOMEM, "out of memory");
    }
    learner->log.scope = only ? json_pack("{s:b}", only, true) : NULL;
    return only && !learner->log.scope ? err_set(err, -ENOMEM, "out of memory") : 0;
}

int learner_read_entries(struct learner *learner, const json_t *entries, const char *only,
                         bool is_foreign, struct error *err)
{
    int r = begin_log(learner, only, is_foreign, err);

    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(entries); i++)
        read_entry(learner, json_array_get(entries, i));
    close_sandboxes(learner);
    return 0;
}

int learner_read_lines(struct learner *learner, const struct buffer *lines, const char *only,
                       struct error *err)
{
    int r = begin_log(learner, only, false, err);

    if (r < 0)
        return r;
    for (size_t at = 0, len; at < lines->len; at += len + 1) {
        const char *line = (char *)lines->data + at, *end = memchr(line, '\n', lines->len - at);
        len = end ? (size_t)(end - line) : lines->len - at;
        json_auto_t *entry = json_loadb(line, len, JSON_ALLOW_NUL, NULL);
        if (!json_is_object(entry))
            return err_set(err, -EBADMSG, "the log is damaged");
        read_entry(learner, entry);
    }
    close_sandboxes(learner);
    return 0;
}

void learner_done(struct learner *learner)
{
    for (size_t i = 0; i < learner->count; i++) {
        json_decref(learner->findings[i].requests);
        json_decref(learner->findings[i].refusal);
        json_decref(learner->findings[i].settings);
    }
    free(learner->findings);
    json_decref(learner->places);
    json_decref(learner->private_names);
    json_decref(learner->rulings);
    json_decref(learner->settings);
    json_decref(learner->notes);
    log_reading_done(&learner->log);
}
