/* The commands that are one request about long-lived sandboxes. */
#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"

#define DEFAULT_TIMEOUT "1h"

#define JSON_OPTION                                 \
    {                                               \
        "--json", NULL, "Print the server's answer" \
    }
#define TIMEOUT_OPTION                                                                            \
    {                                                                                             \
        "--timeout", "TIME", "Until it is killed, or pauses itself (default " DEFAULT_TIMEOUT ")" \
    }
#define USAGE(synopsis, ...)                               \
    (&(const struct usage){"Usage: cloche " synopsis "\n", \
                           (const struct option_spec[]){__VA_ARGS__}, NULL})

static int post(const char *prefix, const char *id, const char *action, json_t *body,
                json_t **ret_answer, struct error *err)
{
    return api_call(
        &(struct api_request){.method = "POST", .path = api_path(prefix, id, action).text}, body,
        ret_answer, err);
}

static int read_timeout(const char *text, json_int_t *ret_seconds, struct error *err)
{
    uint64_t ms = 0;

    int r = parse_duration(text ?: DEFAULT_TIMEOUT, &ms, err);
    *ret_seconds = (json_int_t)howmany(ms, 1000);
    return r < 0 ? err_wrap(err, r, "--timeout") : 0;
}

static int list_all(const char *path, json_t *all, struct error *err)
{
    for (struct api_path page = api_path(path, "", "");;) {
        AUTO_BUFFER struct buffer text = {0};
        AUTO_API_LINK(link);
        int r = api_begin(&link, &(struct api_request){.method = "GET", .path = page.text}, err)
                    ?: api_finish(&link, err);
        if (r < 0 || http_link_read_all(&link, &text, GIB) < 0)
            return r ?: err_set(err, -EIO, "the server's answer was cut short");
        json_auto_t *items = json_loads(buffer_text(&text) ?: "", 0, NULL);
        json_array_extend(all, items);
        if (!http_get(&link.reader.head, "X-Next-Token"))
            return 0;
        page = api_path(api_path(path, "", "?nextToken=").text,
                        http_get(&link.reader.head, "X-Next-Token"), "");
    }
}

static void print_snapshots(const json_t *all)
{
    printf("%-24s %-20s %s\n", "SNAPSHOT", "OF", "HOLDS");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *item = json_array_get(all, i);
        printf("%-24s %-20s %s\n", json_get_text(item, "snapshotID", ""),
               json_get_text(item, "sandboxID", ""),
               json_is_true(json_object_get(item, "memory")) ? "memory and files" : "files");
    }
}

static void print_sandboxes(const json_t *all, bool with_cause)
{
    static const char format[] = "%-20s %-8s %-10s %-24s %-*s%s\n";
    int width = with_cause ? 13 : 0;

    printf(format, "ID", "STATE", "ISOLATION", "UNTIL", width, with_cause ? "CAUSE" : "",
           "TEMPLATE");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *item = json_array_get(all, i);
        const char *state = json_get_text(item, "state", "");
        const char *until =
            json_get_text(item, str_equal(state, "running") ? "endAt" : "expiresAt", "-");
        printf(format, json_get_text(item, "sandboxID", ""), state,
               json_get_text(item, "isolation", ""), json_get_text(item, "endedAt", until), width,
               json_get_text(item, "cause", with_cause ? "-" : ""),
               json_get_text(item, "templateID", ""));
    }
}

int command_ls(struct args *args, struct error *err)
{
    enum {
        AS_JSON,
        SNAPSHOTS,
        ALL,
    };
    const struct usage *usage =
        USAGE("ls [options]\n\nLists the long-lived sandboxes.", JSON_OPTION,
              {"--snapshots", NULL, "List the snapshots instead"},
              {"--all", NULL, "Also those that ended in the last day, with the cause"}, {0});
    json_auto_t *all = json_array();
    const char *given[3];

    int r = args_read(args, usage, given, 0, 0, err);
    if (r == 0 && given[SNAPSHOTS] && given[ALL])
        return err_set(err, -EINVAL, "--all is for sandboxes; leave it out with --snapshots");
    if (r == 0)
        r = list_all(given[SNAPSHOTS] ? "/snapshots" : "/v2/sandboxes", all, err);
    if (r == 0 && given[ALL])
        r = list_all("/cloche/v1/ended", all, err);
    if (r < 0)
        return r;
    if (given[AS_JSON])
        return json_print(all, err);
    if (given[SNAPSHOTS])
        print_snapshots(all);
    else
        print_sandboxes(all, given[ALL] != NULL);
    return 0;
}

int command_pause(struct args *args, struct error *err)
{
    const char *files_only;

    return args_read(
               args,
               USAGE(
                   "pause [options] ID\n\nSaves a sandbox to disk and stops it. The container tier only freezes it.",
                   {"--files-only", NULL, "Keep its files, and not its processes"}, {0}),
               &files_only, 1, 1, err)
               ?: post("/sandboxes/", args->rest[0], "/pause",
                       json_pack("{s:b}", "memory", !files_only), NULL, err);
}

int command_resume(struct args *args, struct error *err)
{
    json_int_t seconds = 0;
    const char *timeout;

    return args_read(args, USAGE("resume [options] ID\n\nResumes a paused sandbox, or gives a running one more time.", TIMEOUT_OPTION, {0}), &timeout, 1, 1, err)
        ?: read_timeout(timeout, &seconds, err) ?: post("/v2/sandboxes/", args->rest[0], "/connect", json_pack("{s:I}", "timeout", seconds), NULL, err);
}

int command_snapshot(struct args *args, struct error *err)
{
    json_auto_t *answer = NULL;
    const char *given[3];

    int r =
        args_read(
            args,
            USAGE(
                "snapshot [options] ID\n\nSaves a sandbox, which runs on, and prints a name for 'create' and 'rollback'.",
                JSON_OPTION, {"--name", "NAME", "Replaces a snapshot of that name"},
                {"--files-only", NULL, "Keep its files, and not its processes"}, {0}),
            given, 1, 1, err)
            ?: post("/sandboxes/", args->rest[0], "/snapshots",
                    json_pack("{s:s?, s:o*}", "name", given[1], "memory",
                              given[2] ? json_false() : NULL),
                    &answer, err);
    if (r < 0 || given[0])
        return r ?: json_print(answer, err);
    puts(json_get_text(answer, "snapshotID", ""));
    return 0;
}

int command_fork(struct args *args, struct error *err)
{
    json_auto_t *answer = NULL;
    json_int_t seconds = 0;
    const char *given[3];
    uint64_t count = 1;

    int r = args_read(args, USAGE("fork [options] ID\n\nCopies a running sandbox, processes and all, and prints each copy's id.", JSON_OPTION,
                                  {"--count", "N", "How many copies (default 1)"}, TIMEOUT_OPTION, {0}), given, 1, 1, err)
        ?: parse_count(given[1] ?: "1", &count, err) ?: read_timeout(given[2], &seconds, err)
        ?: post("/sandboxes/", args->rest[0], "/fork", json_pack("{s:I, s:I}", "count", (json_int_t)count, "timeout", seconds), &answer, err);
    if (r == 0 && given[0])
        r = json_print(answer, err);
    for (size_t i = 0; i < json_array_size(answer); i++) {
        const json_t *item = json_array_get(answer, i), *error = json_object_get(item, "error");
        if (error)
            r = err_set(err, -EIO, "not every copy started: %s",
                        json_get_text(error, "message", ""));
        else if (!given[0])
            puts(json_get_text(json_object_get(item, "sandbox"), "sandboxID", ""));
    }
    return r;
}

int command_rollback(struct args *args, struct error *err)
{
    return args_read(
               args,
               USAGE(
                   "rollback ID [SNAPSHOT]\n\nPuts a sandbox back as it was in a snapshot, by default its latest. It keeps its id.\nOne that has ended in the last day runs again.",
                   {0}),
               NULL, 1, 2, err)
               ?: post("/cloche/v1/sandboxes/", args->rest[0], "/rollback",
                       json_pack("{s:s?}", "snapshotID", args->rest[1]), NULL, err);
}

int command_rm(struct args *args, struct error *err)
{
    const char *snapshots;

    int r = args_read(args,
                      USAGE("rm [options] ID...\n\nKills sandboxes, running or paused.",
                            {"--snapshots", NULL, "Delete these snapshots instead"}, {0}),
                      &snapshots, 1, SIZE_MAX, err);
    for (char **id = args->rest; r == 0 && *id; id++)
        r = api_call(
            &(struct api_request){.method = "DELETE",
                                  .path = api_path(snapshots ? "/templates/" : "/sandboxes/", *id,
                                                   str_equal(*id, "tags") ? ":default" : "")
                                              .text},
            NULL, NULL, err);
    return r;
}
