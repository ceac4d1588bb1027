/* cloche policy learn. It reads all of its sources, gives up its privileges, and then parses them.
 */
#include "audit/receipt.h"
#include "audit/sandbox_log.h"
#include "audit/task.h"
#include "base/text.h"
#include "cli/api_client.h"
#include "cli/command_receipts.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "policy/learn.h"

#define SANDBOXES "/cloche/v1/sandboxes/"
#define TASKS "/cloche/v1/tasks/"
#define REMARKS_MAX 40 /* of each kind */

enum {
    OPT_KEY,
    OPT_JSON,
};

static const struct option_spec specs[] = {
    [OPT_KEY] = RECEIPT_KEY_OPTION,
    [OPT_JSON] = {"--json", NULL,
                  "Print one JSON object that holds the policy, the findings for each host, and "
                  "the notes."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche policy learn [options] ID or RECEIPT...\n",
    .about = "Prints the narrowest network policy that allows what a job did or tried to do. Name "
             "one or more sandbox ids, task ids or receipt files, and Cloche reads their logs. "
             "Notes on standard error say what was left out, and what to review before you use "
             "the policy.\n",
    .options = specs,
    .notes = HELP_RECEIPT " " HELP_TASK "\n",
    .example = "  cloche run --ask-unlisted --receipt first.receipt -- ./job.sh\n"
               "  cloche policy learn first.receipt > job.json\n"
               "  cloche run --policy job.json -- ./job.sh\n",
};

struct source {
    const char *name;
    struct unopened receipt; /* whose `path` is NULL if this is a log */
    struct buffer lines;
};

struct sources {
    struct source *items;
    size_t count;
};

static void sources_done(struct sources *sources)
{
    for (size_t i = 0; i < sources->count; i++) {
        unopened_done(&sources->items[i].receipt);
        buffer_done(&sources->items[i].lines);
    }
    free(sources->items);
}

static int not_found(const struct source *source, struct error *err)
{
    return err_set(err, -ENOENT,
                   "'%s' is no file, sandbox or task; 'cloche ls --all' and 'cloche task ls' list "
                   "those",
                   source->name);
}

static int read_stored(struct source *source, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    AUTO_LOG(log);

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    if (log_is_sandbox_id(source->name))
        r = sandbox_log_open(&log, &home, source->name, NULL, NULL, err);
    else
        r = task_open_log(&log, &home, source->name, "", err);
    if (r < 0)
        return r == -ENOENT ? not_found(source, err) : r;
    return log_text(&log, &source->lines, err);
}

static int read_source(struct source *source, const char *key_path, struct error *err)
{
    const char *name = source->name;
    bool may_be_id = !name[strspn(name, "0123456789abcdef.")];

    if (may_be_id && access(name, F_OK) < 0)
        return remote_is_on() ? 0 : read_stored(source, err);
    source->receipt.path = name;
    return unopened_read(&source->receipt, key_path, err);
}

/* A task's log, as it is served for one of its sandboxes, lacks links of its chain. */
static int provide_lines(struct source *source, struct error *err)
{
    const char *route = log_is_sandbox_id(source->name) ? SANDBOXES : TASKS;
    char member[LOG_ID_BYTES + sizeof("\"task\":\"\"")];
    struct chain chain;

    if (remote_is_on())
        return api_fetch(http_target(route, source->name, "/log").text, &source->lines, err);
    snprintf(member, sizeof(member), "\"task\":\"%s\"", source->name);
    if (strchr(source->name, '.') &&
        !memmem(source->lines.data, source->lines.len, member, strlen(member)))
        return not_found(source, err); /* its task has no such sub-task */
    int r = log_verify(&source->lines, UINT64_MAX, NULL, &chain, err);
    return r < 0 ? err_wrap(err, r, "%s", source->name) : 0;
}

static int learn_from(struct learner *learner, struct source *source, bool is_foreign,
                      struct error *err)
{
    json_auto_t *predicate = NULL;
    int r;

    if (!source->receipt.path) {
        r = provide_lines(source, err);
        if (r < 0)
            return r;
        return learner_read_lines(learner, &source->lines, source->name, err);
    }
    r = unopened_open(&source->receipt, &predicate, err);
    if (r < 0)
        return r;
    json_auto_t *entries = receipt_entries(predicate);
    if (!entries)
        return err_set(err, -ENOMEM, "out of memory");
    return learner_read_entries(learner, entries, NULL, is_foreign, err);
}

static bool is_left_out(const json_t *finding)
{
    return !json_is_true(json_object_get(finding, "proposed"));
}

static void say_left_out(const json_t *finding)
{
    say("not proposed: %s: %s", json_get_text(finding, "target", ""),
        json_get_text(finding, "reason", ""));
}

static bool is_marked(const json_t *finding)
{
    return !is_left_out(finding) && (json_is_true(json_object_get(finding, "afterUntrusted")) ||
                                     json_get_int(finding, "requestsAfterUntrusted") > 0);
}

static void say_marked(const json_t *finding)
{
    const char *target = json_get_text(finding, "target", "");

    if (json_is_true(json_object_get(finding, "afterUntrusted")))
        say("marked: %s was first asked for after untrusted data came in", target);
    else
        say("marked: %lld of the requests to %s first came after untrusted data did",
            json_get_int(finding, "requestsAfterUntrusted"), target);
}

static bool is_only_tried(const json_t *finding)
{
    return !is_left_out(finding) && str_equal(json_get_text(finding, "status", ""), "tried");
}

static void say_tried(const json_t *finding)
{
    say("tried: %s is proposed, though nothing has allowed it yet",
        json_get_text(finding, "target", ""));
}

static void say_rest(size_t count)
{
    if (count > REMARKS_MAX)
        say("and %zu more like that, which --json lists", count - REMARKS_MAX);
}

static void say_each(const json_t *findings, bool (*applies)(const json_t *),
                     void (*say_one)(const json_t *))
{
    size_t count = 0;

    for (size_t i = 0; i < json_array_size(findings); i++) {
        const json_t *finding = json_array_get(findings, i);
        if (applies(finding) && count++ < REMARKS_MAX)
            say_one(finding);
    }
    say_rest(count);
}

static int print(const json_t *result, struct error *err)
{
    const json_t *findings = json_object_get(result, "findings");
    const json_t *notes = json_object_get(result, "notes");

    if (fputs(json_get_text(result, "policy", ""), stdout) < 0 || fflush(stdout) != 0)
        return err_sys(err, "print the policy");
    say_each(findings, is_marked, say_marked);
    say_each(findings, is_only_tried, say_tried);
    say_each(findings, is_left_out, say_left_out);
    for (size_t i = 0; i < MIN(json_array_size(notes), REMARKS_MAX); i++)
        say("%s", json_text_at(notes, i));
    say_rest(json_array_size(notes));
    if (json_array_size(findings) == 0)
        say("no connection was tried, so the policy allows none");
    return 0;
}

static int read_sources(struct sources *sources, char **names, const char *key_path,
                        struct error *err)
{
    size_t count = 0;

    while (names[count])
        count++;
    sources->items = calloc(count + 1, sizeof(*sources->items));
    if (!sources->items)
        return err_set(err, -ENOMEM, "out of memory");
    while (sources->count < count) {
        struct source *source = &sources->items[sources->count];
        source->name = names[sources->count++];
        int r = read_source(source, key_path, err);
        if (r < 0)
            return r;
    }
    if (remote_is_on())
        return api_limit_to(API_ROUTES("GET " SANDBOXES, "GET " TASKS), err);
    return privilege_drop(&privilege_only_descriptors, err);
}

int command_policy_learn(struct args *args, struct error *err)
{
    AUTO(sources_done) struct sources sources = {0};
    json_auto_t *result = NULL;
    AUTO_LEARNER(learner);
    const char *given[2];

    int r = args_read(args, &usage, given, 1, SIZE_MAX, err);
    if (r < 0)
        return r;
    r = read_sources(&sources, args->rest, given[OPT_KEY], err);
    for (size_t i = 0; r == 0 && i < sources.count; i++)
        r = learn_from(&learner, &sources.items[i], given[OPT_KEY] != NULL, err);
    if (r < 0)
        return r;
    r = learner_propose(&learner, &result, err);
    if (r < 0)
        return r;
    return given[OPT_JSON] ? json_print(result, err) : print(result, err);
}
