/* The commands that are one request about long-lived sandboxes. */
#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/timeline.h"

#define DEFAULT_TIMEOUT "1h"

#define JSON_OPTION                                 \
    {                                               \
        "--json", NULL, "Print the server's answer" \
    }
#define TIMEOUT_OPTION                                                                            \
    {                                                                                             \
        "--timeout", "TIME", "Until it is killed, or pauses itself (default " DEFAULT_TIMEOUT ")" \
    }
#define FILES_ONLY_OPTION                                             \
    {                                                                 \
        "--files-only", NULL, "Keep its files, and not its processes" \
    }
#define USAGE(synopsis, ...)                               \
    (&(const struct usage){"Usage: cloche " synopsis "\n", \
                           (const struct option_spec[]){__VA_ARGS__}, NULL})

static int post(const char *prefix, const char *id, const char *action, json_t *body,
                json_t **ret_answer, struct error *err)
{
    return api_call("POST", http_target(prefix, id, action).text, body, ret_answer, err);
}

static int read_timeout(const char *text, json_int_t *ret_seconds, struct error *err)
{
    uint64_t ms = 0;

    int r = parse_duration(text ?: DEFAULT_TIMEOUT, &ms, err);
    if (r < 0)
        return err_wrap(err, r, "--timeout");
    *ret_seconds = (json_int_t)howmany(ms, 1000);
    return 0;
}

int command_pause(struct args *args, struct error *err)
{
    const struct usage *usage =
        USAGE("pause [options] ID\n\n"
              "Saves a sandbox to disk and stops it. The container tier only freezes it.",
              FILES_ONLY_OPTION, {0});
    const char *files_only;

    int r = args_read(args, usage, &files_only, 1, 1, err);
    if (r < 0)
        return r;
    return post("/sandboxes/", args->rest[0], "/pause", json_pack("{s:b}", "memory", !files_only),
                NULL, err);
}

int command_resume(struct args *args, struct error *err)
{
    const struct usage *usage = USAGE("resume [options] ID\n\n"
                                      "Resumes a paused sandbox, or gives a running one more time.",
                                      TIMEOUT_OPTION, {0});
    json_int_t seconds = 0;
    const char *timeout;

    int r = args_read(args, usage, &timeout, 1, 1, err);
    if (r < 0)
        return r;
    r = read_timeout(timeout, &seconds, err);
    if (r < 0)
        return r;
    return post("/v2/sandboxes/", args->rest[0], "/connect", json_pack("{s:I}", "timeout", seconds),
                NULL, err);
}

int command_snapshot(struct args *args, struct error *err)
{
    enum {
        AS_JSON,
        NAME,
        FILES_ONLY,
    };
    const struct usage *usage =
        USAGE("snapshot [options] ID\n\n"
              "Saves a sandbox, which runs on, and prints a name for 'create' and 'rollback'.",
              JSON_OPTION, {"--name", "NAME", "Replaces a snapshot of that name"},
              FILES_ONLY_OPTION, {0});
    json_auto_t *answer = NULL;
    const char *given[3];

    int r = args_read(args, usage, given, 1, 1, err);
    if (r < 0)
        return r;
    json_t *body = json_pack("{s:s?, s:o*}", "name", given[NAME], "memory",
                             given[FILES_ONLY] ? json_false() : NULL);
    r = post("/sandboxes/", args->rest[0], "/snapshots", body, &answer, err);
    if (r < 0)
        return r;
    if (given[AS_JSON])
        return json_print(answer, err);
    timeline_print("%s", json_get_text(answer, "snapshotID", ""));
    return 0;
}

/* Fails if any copy has, but only after it has printed the others. */
static int report_copies(const json_t *copies, bool as_json, struct error *err)
{
    int r = as_json ? json_print(copies, err) : 0;

    for (size_t i = 0; i < json_array_size(copies); i++) {
        const json_t *item = json_array_get(copies, i), *error = json_object_get(item, "error");
        if (error)
            r = err_set(err, -EIO, "not every copy started: %s",
                        json_get_text(error, "message", ""));
        else if (!as_json)
            timeline_print("%s", json_get_text(json_object_get(item, "sandbox"), "sandboxID", ""));
    }
    return r;
}

int command_fork(struct args *args, struct error *err)
{
    enum {
        AS_JSON,
        COUNT,
        TIMEOUT,
    };
    const struct usage *usage =
        USAGE("fork [options] ID\n\n"
              "Copies a running sandbox, processes and all, and prints each copy's id.",
              JSON_OPTION, {"--count", "N", "How many copies (default 1)"}, TIMEOUT_OPTION, {0});
    json_auto_t *answer = NULL;
    json_int_t seconds = 0;
    const char *given[3];
    uint64_t count = 1;

    int r = args_read(args, usage, given, 1, 1, err);
    if (r < 0)
        return r;
    r = parse_count(given[COUNT] ?: "1", &count, err);
    if (r < 0)
        return err_wrap(err, r, "--count");
    r = read_timeout(given[TIMEOUT], &seconds, err);
    if (r < 0)
        return r;
    json_t *body = json_pack("{s:I, s:I}", "count", (json_int_t)count, "timeout", seconds);
    r = post("/sandboxes/", args->rest[0], "/fork", body, &answer, err);
    if (r < 0)
        return r;
    return report_copies(answer, given[AS_JSON] != NULL, err);
}

int command_rollback(struct args *args, struct error *err)
{
    const struct usage *usage =
        USAGE("rollback ID [SNAPSHOT]\n\n"
              "Puts a sandbox back as it was in a snapshot, by default its latest. "
              "It keeps its id.\n"
              "One that has ended in the last day runs again.",
              {0});

    int r = args_read(args, usage, NULL, 1, 2, err);
    if (r < 0)
        return r;
    return post("/cloche/v1/sandboxes/", args->rest[0], "/rollback",
                json_pack("{s:s?}", "snapshotID", args->rest[1]), NULL, err);
}

int command_rm(struct args *args, struct error *err)
{
    const struct usage *usage = USAGE("rm [options] ID...\n\nKills sandboxes, running or paused.",
                                      {"--snapshots", NULL, "Delete these snapshots instead"}, {0});
    const char *snapshots;

    int r = args_read(args, usage, &snapshots, 1, SIZE_MAX, err);
    if (r < 0)
        return r;
    r = api_limit_to(API_ROUTES(snapshots ? "DELETE /templates/" : "DELETE /sandboxes/"), err);
    if (r < 0)
        return r;
    for (char **id = args->rest; *id; id++) {
        /* Bare, this name would be taken for the route /templates/tags. */
        const char *tag = str_equal(*id, "tags") ? ":default" : "";
        const struct http_target target =
            http_target(snapshots ? "/templates/" : "/sandboxes/", *id, tag);
        r = api_call("DELETE", target.text, NULL, NULL, err);
        if (r < 0)
            return r;
    }
    return 0;
}
