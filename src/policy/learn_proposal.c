#include "policy/decide.h"
#include "policy/file.h"
#include "policy/learn.h"
#include "policy/learn_paths.h"

#define SPARE_BYTES (2 * KIB) /* for the options that are given beside the file */
#define RULE_LEAST_BYTES (POLICY_MAX_BYTES / POLICY_MAX_RULES)
/* Of the targets that were only tried, so many get their room before the paths get theirs. */
#define TRIED_FIRST 64
#define REQUESTS_SHOWN 20
#define MARK "after_untrusted"

/* What becomes of one finding. */
struct verdict {
    const struct finding *finding;
    const char *status;
    const char *reason; /* why it is not proposed, or NULL */
    json_t *rules;      /* whose "paths" are all that were seen, and have yet to be fitted */
    size_t first_set;
    bool is_placed;
};

struct proposal {
    struct learner *learner;
    struct verdict *verdicts;
    struct path_set *sets;
    size_t set_count;
    json_t *settings;
    size_t room;
};

static void proposal_done(struct proposal *proposal)
{
    for (size_t i = 0; proposal->verdicts && i < proposal->learner->count; i++)
        json_decref(proposal->verdicts[i].rules);
    for (size_t i = 0; i < proposal->set_count; i++) {
        free(proposal->sets[i].paths);
        json_decref(proposal->sets[i].exact);
        json_decref(proposal->sets[i].prefixes);
    }
    free(proposal->verdicts);
    free(proposal->sets);
    json_decref(proposal->settings);
}

/* `request` is NULL for the connection. */
static bool is_denied(const struct learner *learner, const struct finding *finding,
                      const char *request)
{
    json_auto_t *key = json_sprintf("%s%s%s", target_format(&finding->target).text,
                                    request ? " " : "", request ?: "");
    const json_t *ruling = json_object_get(learner->rulings, json_string_value(key) ?: "");

    return str_equal(json_get_text(ruling, "state", ""), "denied");
}

/* Some public services resolve 10.0.0.5.example.com and 10-0-0-5.example.com to that address. */
static bool begins_with_private_address(const char *name)
{
    char text[sizeof("255.255.255.255")];
    struct address address;
    size_t len = 0;

    for (int parts = 0; len + 1 < sizeof(text) && name[len]; len++) {
        bool ends_part = name[len] == '.' || name[len] == '-';
        if (ends_part && ++parts == 4)
            break;
        text[len] = (char)(ends_part ? '.' : name[len]);
    }
    text[len] = '\0';
    return address_parse(text, &address) && address_classify(&address) != ADDRESS_PUBLIC;
}

/* A rule for such a name would open nothing, but it would look as if the job needed the address. */
static bool stands_for_private_address(const char *name)
{
    static const char *const names[] = {"localhost.localdomain", "ip6-localhost",
                                        "ip6-loopback",          "metadata",
                                        "instance-data",         "host.docker.internal"};
    const char *dot = strrchr(name, '.');

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (str_equal(name, names[i]))
            return true;
    }
    return str_equal(dot ? dot + 1 : name, "localhost") || begins_with_private_address(name);
}

/* Only what a run's own policy had opened is kept, since that was the operator's choice. */
static const char *find_private(const struct learner *learner, const struct finding *finding)
{
    const struct host *host = &finding->target.host;
    const char *refusal = json_get_text(learner->private_names, host->name, NULL);
    enum address_class class = host_classify(host);

    if (class == ADDRESS_FORBIDDEN)
        return "it is a cloud metadata, link-local or multicast address, which no rule opens";
    if (finding->is_opened && (finding->was_allowed || !refusal))
        return NULL;
    if (class == ADDRESS_PRIVATE || stands_for_private_address(host->name))
        return "it is, or stands for, a loopback, metadata or private address";
    return refusal;
}

static json_t *make_rule(const struct finding *finding, json_t *method, json_int_t seen)
{
    return json_pack("{s:s, s:[i], s:o*, s:o*}", "host", finding->target.host.name, "ports",
                     finding->target.port, "methods", method ? json_pack("[O]", method) : NULL,
                     MARK, seen == SEEN_AFTER_UNTRUSTED ? json_true() : NULL);
}

/* Sorts the requests into a rule for each method and mark, whose "paths" are all that were seen.
 * Returns the sighting of those that only a rule for the whole target covers. */
static enum sighting group_requests(struct learner *learner, const struct finding *finding,
                                    json_t *groups)
{
    enum sighting whole = SEEN_NEVER;
    struct error ignored;
    const char *request;
    json_t *seen;

    json_object_foreach (finding->requests, request, seen) {
        size_t len = strcspn(request, " ");
        json_auto_t *method = json_stringn(request, len);
        json_auto_t *key = json_sprintf("%.*s %lld", (int)len, request, json_integer_value(seen));
        if (is_denied(learner, finding, request))
            continue;
        if (!request[len] || !key ||
            rule_add_method(&(struct rule){0}, json_string_value(method) ?: "", &ignored) < 0) {
            whole = MAX(whole, (enum sighting)json_integer_value(seen));
            continue;
        }
        json_t *rule = json_object_get(groups, json_string_value(key));
        if (!rule) {
            rule = make_rule(finding, method, json_integer_value(seen));
            json_object_set_new(rule, "paths", json_array());
            json_object_set_new(groups, json_string_value(key), rule);
        }
        json_array_append_new(json_object_get(rule, "paths"), json_string(request + len + 1));
    }
    return whole;
}

/* No rule with paths matches such a request, so its method must have them all. */
static void drop_odd_paths(struct learner *learner, const struct finding *finding, json_t *rule)
{
    const json_t *paths = json_object_get(rule, "paths");

    for (size_t i = 0; i < json_array_size(paths); i++) {
        if (path_is_plain(json_text_at(paths, i)) && !strchr(json_text_at(paths, i), '?'))
            continue;
        learner_note(learner, "%s: %s may have any path, since servers read %.200s differently",
                     target_format(&finding->target).text,
                     json_text_at(json_object_get(rule, "methods"), 0), json_text_at(paths, i));
        json_object_del(rule, "paths");
        return;
    }
}

static void make_rules(struct learner *learner, const struct finding *finding, json_t *rules)
{
    json_auto_t *groups = json_object();
    const char *key;
    json_t *rule;

    enum sighting whole = group_requests(learner, finding, groups);
    whole = MAX(whole, finding->opaque);
    if (json_object_size(finding->requests) == 0)
        whole = MAX(whole, finding->tried);
    if (whole && json_object_size(groups) > 0)
        learner_note(learner,
                     "%s: all of it is allowed, since only some of its requests could be seen",
                     target_format(&finding->target).text);
    /* If a reviewer takes out a marked rule for all of it, the unmarked ones must be left. */
    json_object_foreach (groups, key, rule) {
        if (whole == SEEN_BEFORE_UNTRUSTED || (whole && json_object_get(rule, MARK)))
            continue;
        drop_odd_paths(learner, finding, rule);
        json_array_append(rules, rule);
    }
    if (whole)
        json_array_append_new(rules, make_rule(finding, NULL, whole));
}

static struct verdict judge(struct learner *learner, const struct finding *finding)
{
    struct verdict verdict = {finding, "private", find_private(learner, finding),
                              .rules = json_array()};

    if (verdict.reason)
        return verdict;
    verdict.status = "refused";
    if (is_denied(learner, finding, NULL)) {
        verdict.reason = "a person denied it";
        return verdict;
    }
    make_rules(learner, finding, verdict.rules);
    if (json_array_size(verdict.rules) > 0)
        verdict.status = finding->was_allowed ? "allowed" : "tried";
    else if (json_object_size(finding->requests) > 0)
        verdict.reason = "a person denied its requests";
    else
        verdict.reason = json_string_value(finding->refusal) ?: "no request was sent to it";
    return verdict;
}

static size_t size_of(const json_t *json)
{
    return json_dumpb(json, NULL, 0, JSON_COMPACT) + 1;
}

/* Without its paths. Each counts for enough that their number cannot exceed its own limit. */
static size_t rule_bytes(json_t *rule)
{
    json_auto_t *bare = json_copy(rule);

    if (json_object_del(bare, "paths") == 0)
        return size_of(bare) + strlen(",\"paths\":[],\"exact\":true");
    return MAX(size_of(bare), RULE_LEAST_BYTES);
}

/* The first byte that no rule can spell, or that stands for what the log left out; or NULL. */
static const char *find_unknown(const char *path)
{
    for (; (path = strpbrk(path, "*[")); path++) {
        if (*path == '*' || path[1] == '$' || str_starts(path, "[placeholder]"))
            return path;
    }
    return NULL;
}

static bool add_set(struct proposal *proposal, const struct finding *finding, json_t *rule)
{
    const json_t *texts = json_object_get(rule, "paths");
    struct path_set *set = &proposal->sets[proposal->set_count++];

    *set = (struct path_set){calloc(json_array_size(texts), sizeof(*set->paths)),
                             0,
                             rule_bytes(rule),
                             json_array(),
                             json_array(),
                             0};
    for (; set->paths && set->count < json_array_size(texts); set->count++) {
        const char *text = json_text_at(texts, set->count), *unknown = find_unknown(text);
        const char *slash = unknown ? memrchr(text, '/', (size_t)(unknown - text)) : NULL;
        size_t len = slash ? (size_t)(slash + 1 - text) : strlen(text);
        set->paths[set->count] = (struct seen_path){text, len, slash != NULL};
        if (slash)
            learner_note(proposal->learner,
                         "%s: all beneath %.*s is allowed, since a path there has a *, or the log "
                         "lacks a part of it",
                         target_format(&finding->target).text, (int)len, text);
    }
    return set->paths != NULL;
}

/* What its rules and settings take at the least. */
static size_t least_bytes(const struct proposal *proposal, const struct verdict *verdict)
{
    size_t sum = 0;
    const char *key;
    json_t *value;

    for (size_t i = 0; i < json_array_size(verdict->rules); i++) {
        json_t *rule = json_array_get(verdict->rules, i);
        const struct path_set set = {.rule_bytes = rule_bytes(rule)};
        sum += json_object_get(rule, "paths") ? 2 * set.rule_bytes + learn_paths_least(&set)
                                              : set.rule_bytes;
    }
    json_object_foreach (verdict->finding->settings, key, value) {
        if (!json_equal(json_object_get(proposal->settings, key), value))
            sum += size_of(value);
    }
    return sum;
}

static bool place(struct proposal *proposal, struct verdict *verdict)
{
    if (verdict->reason || verdict->is_placed)
        return true;
    size_t bytes = least_bytes(proposal, verdict);
    if (bytes > proposal->room)
        return true;
    proposal->room -= bytes;
    verdict->is_placed = true;
    verdict->first_set = proposal->set_count;
    learner_merge_settings(proposal->settings, verdict->finding->settings);
    for (size_t i = 0; i < json_array_size(verdict->rules); i++) {
        json_t *rule = json_array_get(verdict->rules, i);
        if (json_object_get(rule, "paths") && !add_set(proposal, verdict->finding, rule))
            return false;
    }
    return true;
}

/* Of the sets from `first` on, whose least has been taken from the room already. */
static bool fit_paths(struct proposal *proposal, size_t first)
{
    for (size_t i = first; i < proposal->set_count; i++)
        proposal->room += learn_paths_least(&proposal->sets[i]);
    size_t used =
        learn_paths_fit(proposal->sets + first, proposal->set_count - first, proposal->room);
    proposal->room -= MIN(used, proposal->room);
    return used != SIZE_MAX;
}

/* What worked comes first, so that a flood of names neither displaces nor widens it. */
static bool share_room(struct proposal *proposal)
{
    struct verdict *first = proposal->verdicts, *end = first + proposal->learner->count;
    size_t tried = 0;
    bool ok = true;

    for (struct verdict *verdict = first; ok && verdict < end; verdict++)
        ok = !verdict->finding->was_allowed || place(proposal, verdict);
    for (struct verdict *verdict = first; ok && verdict < end && tried < TRIED_FIRST; verdict++) {
        tried += !verdict->reason && !verdict->is_placed;
        ok = place(proposal, verdict);
    }
    ok = ok && fit_paths(proposal, 0);
    size_t fitted = proposal->set_count;
    for (struct verdict *verdict = first; ok && verdict < end; verdict++)
        ok = place(proposal, verdict);
    return ok && fit_paths(proposal, fitted);
}

static int compare_texts(const void *a, const void *b)
{
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Appends copies of the rule, with as many of the paths as each can have. */
static void put_path_rules(json_t *allow, json_t *rule, const json_t *paths, bool is_exact)
{
    size_t count = json_array_size(paths);
    AUTO_FREE const char **sorted = calloc(count + 1, sizeof(*sorted));
    json_t *list = NULL;

    if (!sorted)
        return;
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_text_at(paths, i);
    qsort(sorted, count, sizeof(*sorted), compare_texts);
    for (size_t i = 0; i < count; i++) {
        if (i % RULE_MAX_ITEMS == 0) {
            json_t *copy = json_copy(rule);
            json_object_set_new(copy, "paths", json_array());
            if (is_exact)
                json_object_set_new(copy, "exact", json_true());
            list = json_array_append_new(allow, copy) == 0 ? json_object_get(copy, "paths") : NULL;
        }
        json_array_append_new(list, json_string(sorted[i]));
    }
}

static void put_rules(const struct proposal *proposal, const struct verdict *verdict, json_t *allow)
{
    const struct path_set *set = proposal->sets + verdict->first_set;
    const struct target *target = &verdict->finding->target;

    for (size_t i = 0; i < json_array_size(verdict->rules); i++) {
        json_t *rule = json_array_get(verdict->rules, i);
        if (!json_object_get(rule, "paths")) {
            json_array_append(allow, rule);
            continue;
        }
        put_path_rules(allow, rule, set->exact, true);
        put_path_rules(allow, rule, set->prefixes, false);
        if (set->widened > 0)
            learner_note(proposal->learner,
                         "%s: a policy has no room for all its paths, so prefixes stand for %zu of "
                         "those of %s",
                         target_format(target).text, set->widened,
                         json_text_at(json_object_get(rule, "methods"), 0));
        set++;
    }
    if (json_object_get(verdict->finding->settings, "resolve") ||
        host_classify(&target->host) == ADDRESS_PRIVATE)
        learner_note(proposal->learner, "%s keeps the address that a run's own policy gave it",
                     target->host.name);
}

static json_t *make_file(const struct proposal *proposal)
{
    struct learner *learner = proposal->learner;
    json_t *file = json_pack("{s:i, s:[]}", "version", POLICY_FILE_VERSION, "allow");
    size_t left_out = 0;

    for (struct verdict *verdict = proposal->verdicts;
         verdict < proposal->verdicts + learner->count; verdict++) {
        if (verdict->is_placed) {
            put_rules(proposal, verdict, json_object_get(file, "allow"));
        } else if (!verdict->reason) {
            verdict->reason = "a policy has no room for it";
            left_out++;
        }
    }
    if (left_out > 0)
        learner_note(learner,
                     "a policy has no room for %zu of the hosts; a wildcard may cover them",
                     left_out);
    learner->is_incomplete |= left_out > 0;
    json_object_update(file, proposal->settings);
    const json_t *secrets = json_object_get(file, "secrets");
    for (size_t i = 0; i < json_array_size(secrets); i++)
        learner_note(learner, "the secret %s is kept for %s, as a run had it",
                     json_get_text(json_array_get(secrets, i), "name", ""),
                     json_get_text(json_array_get(secrets, i), "host", ""));
    /* They matter only beside private data, and a server's policy cannot have them. */
    if (!learner->held_private) {
        json_object_del(file, "trusted_hosts");
        json_object_del(file, "cleared_hosts");
    }
    return file;
}

static json_t *view(const struct learner *learner, const struct verdict *verdict)
{
    const struct finding *finding = verdict->finding;
    const struct target_text target = target_format(&finding->target);
    bool is_marked = finding->first == SEEN_AFTER_UNTRUSTED;
    json_t *requests = json_array(), *seen;
    size_t later = 0;
    const char *request;

    json_object_foreach (finding->requests, request, seen) {
        if (is_denied(learner, finding, request))
            continue;
        later += json_integer_value(seen) == SEEN_AFTER_UNTRUSTED;
        if (json_array_size(requests) < REQUESTS_SHOWN)
            json_array_append_new(requests, json_string(request));
    }
    return json_pack("{s:s, s:s, s:b, s:s?, s:o?, s:b, s:o, s:I, s:I, s:o}", "target", target.text,
                     "status", verdict->status, "proposed", verdict->is_placed, "rule",
                     verdict->is_placed ? target.text : NULL, "reason",
                     verdict->reason ? json_text(verdict->reason) : NULL, "afterUntrusted",
                     is_marked, "requests", requests, "requestsAfterUntrusted", (json_int_t)later,
                     "count", (json_int_t)finding->count, "firstAt", json_text(finding->first_at));
}

/* A policy has no rules that deny, so a wider rule can cover a request that a person has denied. */
static void note_covered_denials(struct learner *learner, const struct policy *policy)
{
    struct target target;
    const char *key;
    json_t *ruling;

    json_object_foreach (learner->rulings, key, ruling) {
        AUTO_FREE char *copy = strdup(key);
        char *path = copy;
        const char *where = strsep(&path, " "), *method = strsep(&path, " ");
        if (path && str_equal(json_get_text(ruling, "state", ""), "denied") &&
            target_parse(where, strlen(where), &target) &&
            decide_target(&(struct grant){.policy = policy}, &target,
                          &(struct http_request_line){method, path})
                .allowed)
            learner_note(learner, "a person denied %s, but a wider rule covers it", key);
    }
}

/* What is printed has passed the parser that will read it. */
static int spell_file(struct learner *learner, json_t *file, json_t *result, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};
    AUTO_FREE char *compact = NULL;
    struct json_place fault;

    int r = policy_parse(&policy, file, &fault, err);
    if (r == 0)
        r = policy_dump(&policy, &compact, err);
    if (r < 0)
        return err_wrap(err, r, "the runs' settings do not fit in one policy");
    note_covered_denials(learner, &policy);
    AUTO_FREE char *text = json_dumps(file, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    if (!text || json_object_set_new(result, "policy", json_sprintf("%s\n", text)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

int learner_propose(struct learner *learner, json_t **ret_result, struct error *err)
{
    AUTO(proposal_done)
    struct proposal proposal = {learner, calloc(learner->count + 1, sizeof(struct verdict)),
                                calloc(POLICY_MAX_RULES, sizeof(struct path_set)),
                                .settings = json_deep_copy(learner->settings)};
    json_auto_t *result = json_pack("{s:n, s:[], s:[]}", "policy", "findings", "notes");
    const char *note;
    json_t *unused;

    if (!proposal.verdicts || !proposal.sets || !proposal.settings)
        return err_set(err, -ENOMEM, "out of memory");
    for (size_t i = 0; i < learner->count; i++)
        proposal.verdicts[i] = judge(learner, &learner->findings[i]);
    proposal.room =
        POLICY_MAX_BYTES - MIN(SPARE_BYTES + size_of(proposal.settings), POLICY_MAX_BYTES);
    if (!share_room(&proposal))
        return err_set(err, -ENOMEM, "out of memory");
    json_auto_t *file = make_file(&proposal);
    int r = spell_file(learner, file, result, err);
    if (r < 0)
        return r;

    for (size_t i = 0; i < learner->count; i++)
        json_array_append_new(json_object_get(result, "findings"),
                              view(learner, &proposal.verdicts[i]));
    json_object_foreach (learner->notes, note, unused)
        json_array_append_new(json_object_get(result, "notes"), json_string(note));
    json_object_set_new(result, "complete", json_boolean(!learner->is_incomplete));
    *ret_result = json_incref(result);
    return 0;
}
