#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/table.h"

#define OVERVIEW "/cloche/v1/sandboxes"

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

/* In at most five characters. */
static json_t *size_cell(const json_t *bytes)
{
    const char *unit = "KMGTP";
    double amount = json_number_value(bytes) / KIB;

    if (!bytes)
        return json_string("-");
    for (; amount >= 1000 && unit[1]; unit++)
        amount /= KIB;
    return json_sprintf("%.*f%c", amount > 0 && amount < 10, amount, *unit);
}

static json_t *metadata_cell(const json_t *item)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *key;
    json_t *value;

    if (str_equal(json_get_text(item, "kind", ""), "mcp"))
        buffer_printf(&text, "mcp=%s", json_get_text(item, "name", ""));
    if (str_equal(json_get_text(item, "kind", ""), "run"))
        buffer_printf(&text, "run");
    json_object_foreach (json_object_get(item, "metadata"), key, value)
        buffer_printf(&text, "%s%s=%s", text.len ? "," : "", key, json_string_value(value) ?: "");
    return json_text(text.len ? buffer_text(&text) ?: "" : "-");
}

/* To the second. */
static json_t *until_cell(const json_t *item)
{
    bool is_paused = str_equal(json_get_text(item, "state", ""), "paused");
    const char *until = json_get_text(item, is_paused ? "expiresAt" : "endAt", NULL);
    const char *date = json_get_text(item, "endedAt", until);

    return date ? json_sprintf("%.19sZ", date) : json_string("-");
}

static json_t *row_of(const json_t *item, bool has_cause)
{
    const json_t *usage = json_object_get(item, "usage"), *cpus = json_object_get(usage, "cpus");

    return json_pack(
        "[s, s, s, s, s, s, o, o, o, o, o, s]", json_get_text(item, "sandboxID", ""),
        json_get_text(item, "state", ""), json_get_text(item, "cause", has_cause ? "-" : ""),
        json_get_text(item, "owner", "-"), json_get_text(item, "templateID", ""),
        json_get_text(item, "isolation", ""), until_cell(item),
        cpus ? json_sprintf("%.0f%%", 100 * json_number_value(cpus)) : json_string("-"),
        size_cell(json_object_get(usage, "memory")), size_cell(json_object_get(usage, "disk")),
        metadata_cell(item), json_get_text(json_object_get(item, "command"), "text", "-"));
}

static void print_sandboxes(const json_t *all, bool has_cause)
{
    static const struct column columns[] = {
        {"ID", 0, 0},
        {"STATE", 0, 0},
        {"CAUSE", 7, 0},
        {"OWNER", 7, 5},
        {"TEMPLATE", 8, 3},
        {"ISOLATION", 0, 2},
        {"UNTIL", 0, 1},
        {"CPU", 0, 0},
        {"MEMORY", 0, 0},
        {"DISK", 0, 0},
        {"METADATA", 10, 4},
        {"COMMAND", 12, 0},
        {0},
    };
    json_auto_t *rows = json_array();

    for (size_t i = 0; i < json_array_size(all); i++)
        json_array_append_new(rows, row_of(json_array_get(all, i), has_cause));
    table_print(columns, rows);
}

/* E2B's lists have none of these, so each is given the members that their items have. */
static void complete_mcp_item(json_t *item)
{
    const json_t *limits = json_object_get(item, "limits");
    uint64_t cpu_milli = (uint64_t)(1000 * json_number_value(json_object_get(limits, "cpus")));

    json_object_set(item, "templateID", json_object_get(item, "template"));
    json_object_set(item, "alias", json_object_get(item, "template"));
    json_object_update_new(
        item, json_pack("{s:I, s:I, s:I}", "cpuCount", (json_int_t)howmany(cpu_milli, 1000),
                        "memoryMB", json_get_int(limits, "memory") / (json_int_t)MIB, "diskSizeMB",
                        json_get_int(limits, "disk") / (json_int_t)MIB));
    if (str_equal(json_get_text(item, "state", ""), "ended"))
        json_object_set(item, "endedAt", json_object_get(item, "endAt"));
}

/* Adds the overview's members to E2B's items, and then the sandboxes of `cloche mcp`. */
static void join(json_t *all, const json_t *overview)
{
    json_auto_t *by_id = json_object();

    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *item = json_array_get(all, i);
        json_object_set(by_id, json_get_text(item, "sandboxID", ""), item);
    }
    for (size_t i = 0; i < json_array_size(overview); i++) {
        json_t *view = json_array_get(overview, i);
        json_t *item = json_object_get(by_id, json_get_text(view, "sandboxID", ""));
        if (item) {
            json_object_update_missing(item, view);
        } else if (!str_equal(json_get_text(view, "kind", ""), "sandbox")) {
            complete_mcp_item(view);
            json_array_append(all, view);
        }
    }
}

static int list_sandboxes(bool has_ended_too, json_t *all, struct error *err)
{
    json_auto_t *overview = json_array();

    int r = api_list("/v2/sandboxes", all, err);
    if (r < 0)
        return r;
    r = has_ended_too ? api_list("/cloche/v1/ended", all, err) : 0;
    if (r < 0)
        return r;
    r = api_list(has_ended_too ? OVERVIEW "?all=true" : OVERVIEW, overview, err);
    if (r < 0)
        return r;
    join(all, overview);
    return 0;
}

static const struct option_spec ls_specs[] = {
    {"--json", NULL, "Print the server's answer as JSON."},
    {"--snapshots", NULL,
     "List the snapshots that 'cloche snapshot' or an SDK has saved, instead of sandboxes."},
    {"--all", NULL, "Also list the sandboxes that ended in the last day, and why each ended."},
    {0},
};

static const struct usage ls_usage = {
    .synopsis = "Usage: cloche ls [options]\n",
    .about = "Lists the server's long-lived sandboxes and the sandboxes of 'cloche mcp'. Each row "
             "shows a sandbox's state, its use of CPU, memory and disk, and the command that it "
             "is running.\n",
    .options = ls_specs,
    .notes = "In the CPU column, 100% means one whole CPU. A narrow terminal shows fewer columns. "
             "Output to a pipe has every column, uncut.\n",
    .example = "  cloche ls --all\n",
};

int command_ls(struct args *args, struct error *err)
{
    enum {
        AS_JSON,
        SNAPSHOTS,
        ALL,
    };
    json_auto_t *all = json_array();
    const char *given[3];

    int r = args_read(args, &ls_usage, given, 0, 0, err);
    if (r < 0)
        return r;
    if (given[SNAPSHOTS] && given[ALL])
        return err_set(err, -EINVAL, "--all is for sandboxes; leave it out with --snapshots");
    r = api_limit_to(API_ROUTES("GET /snapshots", "GET /v2/sandboxes", "GET /cloche/v1/ended",
                                ("GET " OVERVIEW)),
                     err);
    if (r < 0)
        return r;
    if (given[SNAPSHOTS])
        r = api_list("/snapshots", all, err);
    else
        r = list_sandboxes(given[ALL] != NULL, all, err);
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
