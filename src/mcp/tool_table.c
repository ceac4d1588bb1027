#include "mcp/tool_table.h"

#include "mcp/file_tools.h"
#include "mcp/run_tools.h"
#include "mcp/state_tools.h"

#define PATH_PARAMETER                                                                  \
    {                                                                                   \
        "path", "In the sandbox. A relative one starts in /home/user", .required = true \
    }
#define ID_PARAMETER                                                                \
    {                                                                               \
        "id", "As start_command gave it", .required = true, .type = PARAMETER_COUNT \
    }
#define SANDBOX_PARAMETER                                                             \
    {                                                                                 \
        .name = "sandbox", .help = "A name, for a sandbox apart from the default one" \
    }

#define WRITES (TOOL_DESTROYS | TOOL_CHANGES_FILES)

static const struct tool tools[] = {
    {"run_code", "Run code", run_tools_code, WRITES | TOOL_RUNS_PROGRAMS,
     .help = "Run code in the sandbox's interpreter, as in a notebook: variables last from "
             "call to call, the last expression's value is shown, and matplotlib figures come "
             "back as images.",
     .parameters = {{"code", "The source", .required = true},
                    {"language", "Default: python",
                     .choices = {"python", "bash", "javascript", "typescript"}},
                    SANDBOX_PARAMETER}},
    {"run_command", "Run a command", run_tools_command, WRITES | TOOL_RUNS_PROGRAMS,
     .help = "Run a bash command in the sandbox, in /home/user, and return its output. Each "
             "call has a new shell with no input. sudo works. For a server, or work that may "
             "outlast a call, use start_command.",
     .parameters = {{"command", "The command line", .required = true}, SANDBOX_PARAMETER}},
    {"start_command", "Start a background command", run_tools_start, WRITES | TOOL_RUNS_PROGRAMS,
     .help = "Start a bash command as run_command does, but in the background and with no time "
             "limit, and return its id. Do not add & or redirect its output.",
     .parameters = {{"command", "The command line", .required = true}, SANDBOX_PARAMETER}},
    {"poll_command", "Check a background command", run_tools_poll, TOOL_CHANGES_FILES,
     .help = "Wait a while for a background command to end, and return its new output and its "
             "status.",
     .parameters = {ID_PARAMETER,
                    {"wait", "The most seconds to wait, within the limit for a call. Default: 10",
                     .type = PARAMETER_COUNT},
                    {"offset", "The byte of output to start at. Default: where the last call ended",
                     .type = PARAMETER_COUNT},
                    SANDBOX_PARAMETER}},
    {"stop_command", "Stop a background command", run_tools_stop, WRITES,
     .help = "End a background command and all that it started, and return its new output.",
     .parameters = {ID_PARAMETER, SANDBOX_PARAMETER}},
    {"read_file", "Read a file", file_tools_read,
     .help = "Read a text file or view an image in the sandbox. A long file comes in parts.",
     .parameters = {PATH_PARAMETER,
                    {"offset", "The byte to start at", .type = PARAMETER_COUNT},
                    SANDBOX_PARAMETER}},
    {"write_file", "Write a file", file_tools_write, WRITES,
     .help = "Create or replace a file in the sandbox, with any folders above it. To change part "
             "of one, use edit_file.",
     .parameters = {PATH_PARAMETER,
                    {"content", "All that it should hold", .required = true},
                    {"encoding", "Of the content. Default: text", .choices = {"text", "base64"}},
                    SANDBOX_PARAMETER}},
    {"edit_file", "Edit a file", file_tools_edit, WRITES,
     .help = "Replace exact text in a file in the sandbox. The file keeps its line ends, its "
             "encoding and its permissions.",
     .parameters = {PATH_PARAMETER,
                    {"old_text", "With its exact spaces. It must be in the file just once",
                     .required = true},
                    {"new_text", "What takes its place", .required = true},
                    {"replace_all", "Replace it wherever it is. Default: false",
                     .type = PARAMETER_FLAG},
                    SANDBOX_PARAMETER}},
    {"export_file", "Give the user a file", file_tools_export, TOOL_WRITES_TO_OUT,
     .help = "Give the user a file from the sandbox now, of any kind: a PDF, a spreadsheet, an "
             "archive. It is saved in their output folder if they have one, and attached to the "
             "reply if it has at most 6 MiB.",
     .parameters = {PATH_PARAMETER,
                    {"attach", "False to use only the output folder. Default: true",
                     .type = PARAMETER_FLAG},
                    SANDBOX_PARAMETER}},
    {"snapshot", "Take a snapshot", state_tools_snapshot, TOOL_DESTROYS,
     .help = "Save the sandbox's state, so that rollback can return to it. Use it before a risky "
             "step.",
     .parameters = {{.name = "name",
                     .help = "Replaces a snapshot of the same name. Default: latest"},
                    SANDBOX_PARAMETER}},
    {"rollback", "Roll back to a snapshot", state_tools_roll_back, WRITES | TOOL_NEEDS_NO_SANDBOX,
     .help = "Put the sandbox back as it was in a snapshot, and lose all changes since. The "
             "snapshot '" SNAPSHOT_START
             "' is there from the outset, with the input files as they first "
             "were. What was sent over the network stays sent.",
     .parameters = {{.name = "name", .help = "Default: the one taken last"}, SANDBOX_PARAMETER}},
    {"close_sandbox", "Close a sandbox", state_tools_close, TOOL_DESTROYS | TOOL_NEEDS_NO_SANDBOX,
     .help = "Free a sandbox that you have finished with: its files, snapshots and commands. What "
             "was saved for the user stays, until work under the same name replaces it.",
     .parameters = {{"sandbox", "Its name", .required = true}}},
};

static json_t *list_choices(const struct tool_parameter *parameter)
{
    json_t *list = *parameter->choices ? json_array() : NULL;

    for (const char *const *choice = parameter->choices; *choice; choice++)
        json_array_append_new(list, json_string(*choice));
    return list;
}

static json_t *schema_of(const struct tool *tool)
{
    static const char *const types[] = {
        [PARAMETER_TEXT] = "string", [PARAMETER_COUNT] = "integer", [PARAMETER_FLAG] = "boolean"};
    json_t *properties = json_object(), *required = json_array();

    for (const struct tool_parameter *parameter = tool->parameters; parameter->name; parameter++) {
        json_object_set_new(properties, parameter->name,
                            json_pack("{s:s, s:s, s:o*}", "type", types[parameter->type],
                                      "description", parameter->help, "enum",
                                      list_choices(parameter)));
        if (parameter->required)
            json_array_append_new(required, json_string(parameter->name));
    }
    return json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", false);
}

static json_t *hints_of(const struct tool *tool, const struct run *run, bool has_network)
{
    bool destroys =
        tool->traits & TOOL_DESTROYS || (tool->traits & TOOL_WRITES_TO_OUT && run->out_fd >= 0);

    return json_pack("{s:s, s:b, s:b, s:b}", "title", tool->title, "readOnlyHint", !destroys,
                     "destructiveHint", destroys, "openWorldHint",
                     tool->traits & TOOL_RUNS_PROGRAMS && has_network);
}

json_t *tools_list(const struct run *run, bool has_network)
{
    json_t *list = json_array();

    for (const struct tool *tool = tools; tool < tools + ARRAY_LEN(tools); tool++)
        json_array_append_new(list, json_pack("{s:s, s:s, s:s, s:o, s:o}", "name", tool->name,
                                              "title", tool->title, "description", tool->help,
                                              "inputSchema", schema_of(tool), "annotations",
                                              hints_of(tool, run, has_network)));
    return list;
}

const struct tool *tools_find(const char *name)
{
    for (const struct tool *tool = tools; tool < tools + ARRAY_LEN(tools); tool++) {
        if (str_equal(tool->name, name))
            return tool;
    }
    return NULL;
}

static bool fits(const struct tool_parameter *parameter, const json_t *value)
{
    const char *const *choice = parameter->choices;

    if (parameter->type == PARAMETER_FLAG)
        return json_is_boolean(value);
    if (parameter->type == PARAMETER_COUNT)
        return json_is_integer(value) && json_integer_value(value) >= 0;
    while (json_is_string(value) && *choice && !str_equal(*choice, json_string_value(value)))
        choice++;
    return json_is_string(value) && (*choice || !*parameter->choices);
}

/* To JSON Schema 10.0 is an integer, and some clients spell all numbers so. */
static void normalise(json_t *arguments, const char *name)
{
    const json_t *value = json_object_get(arguments, name);
    double real = json_real_value(value);

    if (json_is_null(value))
        json_object_del(arguments, name);
    else if (json_is_real(value) && real >= 0 && real < 0x1p53 && real == (double)(json_int_t)real)
        json_object_set_new(arguments, name, json_integer((json_int_t)real));
}

int tools_check_arguments(const struct tool *tool, json_t *arguments, struct error *err)
{
    json_auto_t *schema = schema_of(tool);
    AUTO_FREE char *text = json_dumps(schema, JSON_COMPACT);
    json_auto_t *unknown = json_copy(arguments);

    for (const struct tool_parameter *parameter = tool->parameters; parameter->name; parameter++) {
        normalise(arguments, parameter->name);
        const json_t *value = json_object_get(arguments, parameter->name);
        if (value ? !fits(parameter, value) : parameter->required)
            return err_set(err, -EINVAL, "the argument '%s' is %s; call again as this says: %s",
                           parameter->name, value ? "not valid" : "missing", text ?: "");
        json_object_del(unknown, parameter->name);
    }
    if (json_object_size(unknown) > 0)
        return err_set(err, -EINVAL, "there is no argument '%.60s'; call again as this says: %s",
                       json_object_iter_key(json_object_iter(unknown)), text ?: "");
    return 0;
}
