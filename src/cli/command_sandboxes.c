/* The commands that are one request about long-lived sandboxes. */
#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/timeline.h"

#define DEFAULT_TIMEOUT "1h"

#define JSON_OPTION                                          \
    {                                                        \
        "--json", NULL, "Print the server's answer as JSON." \
    }
#define FILES_ONLY_OPTION                                                                       \
    {                                                                                           \
        "--files-only", NULL, "Save only the sandbox's files, and not its memory or processes." \
    }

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

static const struct option_spec pause_specs[] = {
    FILES_ONLY_OPTION,
    {0},
};

static const struct usage pause_usage = {
    .synopsis = "Usage: cloche pause [options] ID\n",
    .about = "Saves a long-lived sandbox to disk and stops it, until 'cloche resume' starts it "
             "again. The container tier cannot save memory, so there the sandbox's processes are "
             "only frozen.\n",
    .options = pause_specs,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche pause $id\n",
};

int command_pause(struct args *args, struct error *err)
{
    const char *files_only;

    int r = args_read(args, &pause_usage, &files_only, 1, 1, err);
    if (r < 0)
        return r;
    return post("/sandboxes/", args->rest[0], "/pause", json_pack("{s:b}", "memory", !files_only),
                NULL, err);
}

static const struct option_spec resume_specs[] = {
    {"--timeout", "TIME",
     "Let the sandbox run this long before it is destroyed, or paused if it was created with "
     "--auto-pause. The default is " DEFAULT_TIMEOUT "."},
    {0},
};

static const struct usage resume_usage = {
    .synopsis = "Usage: cloche resume [options] ID\n",
    .about = "Starts a paused sandbox again. If the sandbox is already running, this command "
             "gives it more time.\n",
    .options = resume_specs,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche resume --timeout 2h $id\n",
};

int command_resume(struct args *args, struct error *err)
{
    json_int_t seconds = 0;
    const char *timeout;

    int r = args_read(args, &resume_usage, &timeout, 1, 1, err);
    if (r < 0)
        return r;
    r = read_timeout(timeout, &seconds, err);
    if (r < 0)
        return r;
    return post("/v2/sandboxes/", args->rest[0], "/connect", json_pack("{s:I}", "timeout", seconds),
                NULL, err);
}

static const struct option_spec snapshot_specs[] = {
    JSON_OPTION,
    {"--name", "NAME",
     "Give the snapshot this name, and replace any snapshot that already has it. By default the "
     "server picks a name."},
    FILES_ONLY_OPTION,
    {0},
};

static const struct usage snapshot_usage = {
    .synopsis = "Usage: cloche snapshot [options] ID\n",
    .about = "Saves the state of a long-lived sandbox as a snapshot, and prints the snapshot's "
             "name. The sandbox keeps running. 'cloche rollback' returns the sandbox to the "
             "snapshot, and 'cloche create' starts a new sandbox from it.\n",
    .options = snapshot_specs,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche snapshot --name clean $id\n",
};

int command_snapshot(struct args *args, struct error *err)
{
    enum {
        AS_JSON,
        NAME,
        FILES_ONLY,
    };
    json_auto_t *answer = NULL;
    const char *given[3];

    int r = args_read(args, &snapshot_usage, given, 1, 1, err);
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

static const struct option_spec fork_specs[] = {
    JSON_OPTION,
    {"--count", "N", "Make N copies. The default is 1."},
    {"--timeout", "TIME",
     "Let each copy run this long before it is destroyed or pauses itself. "
     "The default is " DEFAULT_TIMEOUT "."},
    {0},
};

static const struct usage fork_usage = {
    .synopsis = "Usage: cloche fork [options] ID\n",
    .about = "Copies a running long-lived sandbox, including its files and processes, and prints "
             "the id of each copy.\n",
    .options = fork_specs,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche fork --count 3 $id\n",
};

int command_fork(struct args *args, struct error *err)
{
    enum {
        AS_JSON,
        COUNT,
        TIMEOUT,
    };
    json_auto_t *answer = NULL;
    json_int_t seconds = 0;
    const char *given[3];
    uint64_t count = 1;

    int r = args_read(args, &fork_usage, given, 1, 1, err);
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

static const struct usage rollback_usage = {
    .synopsis = "Usage: cloche rollback ID [SNAPSHOT]\n",
    .about = "Returns a long-lived sandbox to the state that 'cloche snapshot' saved. The default "
             "is the sandbox's latest snapshot. The sandbox keeps its id. A sandbox that ended in "
             "the last day starts running again.\n",
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche rollback $id clean\n",
};

int command_rollback(struct args *args, struct error *err)
{
    int r = args_read(args, &rollback_usage, NULL, 1, 2, err);
    if (r < 0)
        return r;
    return post("/cloche/v1/sandboxes/", args->rest[0], "/rollback",
                json_pack("{s:s?}", "snapshotID", args->rest[1]), NULL, err);
}

static const struct option_spec rm_specs[] = {
    {"--snapshots", NULL, "Delete the snapshots with these names, instead of sandboxes."},
    {0},
};

static const struct usage rm_usage = {
    .synopsis = "Usage: cloche rm [options] ID...\n",
    .about = "Destroys long-lived sandboxes, whether they are running or paused.\n",
    .options = rm_specs,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche rm $id\n"
               "  cloche rm --snapshots clean\n",
};

int command_rm(struct args *args, struct error *err)
{
    const char *snapshots;

    int r = args_read(args, &rm_usage, &snapshots, 1, SIZE_MAX, err);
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
