#include "mcp/tool_table.h"

#include "base/clock.h"
#include "base/units.h"
#include "mcp/file_tools.h"
#include "mcp/run_tools.h"

struct parameter {
    const char *name, *help;
    bool required, is_number;
    const char *choices[4];
};

struct tool {
    const char *name;
    tool_fn run;
    const char *help;
    struct parameter parameters[4];
    bool only_reads;
};

static const char *what_it_holds(const struct mcp_snapshot *snapshot)
{
    return snapshot->saved.memory ? "files, variables and processes"
                                  : "files, but not variables or processes";
}

static int take_snapshot(struct tool_call *call, struct error *err)
{
    const char *name = json_get_text(call->arguments, "name", "latest");
    const struct mcp_snapshot *snapshot = NULL;

    if (!*name || strlen(name) > SNAPSHOT_NAME_MAX)
        return err_set(err, -EINVAL, "give a name of up to %d bytes", SNAPSHOT_NAME_MAX);
    int r = mcp_session_snapshot(call->mcp, name, &snapshot, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Took the snapshot '%s', with the %s.\n", name,
                  what_it_holds(snapshot));
    return 0;
}

static int roll_back(struct tool_call *call, struct error *err)
{
    const struct mcp_snapshot *snapshot = NULL;

    int r = mcp_session_roll_back(call->mcp, json_get_text(call->arguments, "name", NULL),
                                  &snapshot, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Rolled back to '%s', with its %s.\n", snapshot->name,
                  what_it_holds(snapshot));
    return 0;
}

#define PATH_PARAMETER                                                                  \
    {                                                                                   \
        "path", "In the sandbox. A relative one starts in /home/user", .required = true \
    }

static const struct tool tools[] = {
    {.name = "run_code",
     .run = run_tools_code,
     .help = "Run code in the sandbox's interpreter, as in a notebook: variables last from "
             "call to call, the last expression's value is shown, and matplotlib figures come "
             "back as images.",
     .parameters = {{"code", "The source", .required = true},
                    {"language", "Default: python", .choices = {"python", "bash", "javascript"}}}},
    {.name = "run_command",
     .run = run_tools_command,
     .help = "Run a bash command in the sandbox, in /home/user, and return its output. Each "
             "call has a new shell with no input. sudo works. To leave something running, "
             "redirect its output and end it with &.",
     .parameters = {{"command", "The command line", .required = true}}},
    {.name = "read_file",
     .run = file_tools_read,
     .only_reads = true,
     .help = "Read a text file or view an image in the sandbox. A long file comes in parts.",
     .parameters = {PATH_PARAMETER, {"offset", "The byte to start at", .is_number = true}}},
    {.name = "write_file",
     .run = file_tools_write,
     .help = "Create or replace a file in the sandbox, with any folders above it.",
     .parameters = {PATH_PARAMETER,
                    {"content", "All that it should hold", .required = true},
                    {"encoding", "Of the content. Default: text", .choices = {"text", "base64"}}}},
    {.name = "snapshot",
     .run = take_snapshot,
     .help =
         "Save the sandbox's state, so that rollback can return to it. Use it before a risky step.",
     .parameters = {{.name = "name",
                     .help = "Replaces a snapshot of the same name. Default: latest"}}},
    {.name = "rollback",
     .run = roll_back,
     .help = "Put the sandbox back as it was in a snapshot, and lose all changes since. "
             "What was sent over the network stays sent.",
     .parameters = {{.name = "name", .help = "Default: the one taken last"}}},
};

static json_t *list_choices(const struct parameter *parameter)
{
    json_t *list = *parameter->choices ? json_array() : NULL;

    for (const char *const *choice = parameter->choices; *choice; choice++)
        json_array_append_new(list, json_string(*choice));
    return list;
}

static json_t *schema_of(const struct tool *tool)
{
    json_t *properties = json_object(), *required = json_array();

    for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++) {
        json_object_set_new(properties, parameter->name,
                            json_pack("{s:s, s:s, s:o*}", "type",
                                      parameter->is_number ? "integer" : "string", "description",
                                      parameter->help, "enum", list_choices(parameter)));
        if (parameter->required)
            json_array_append_new(required, json_string(parameter->name));
    }
    return json_pack("{s:s, s:o, s:o, s:b}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", false);
}

json_t *tools_list(void)
{
    json_t *list = json_array();

    for (const struct tool *tool = tools; tool < tools + ARRAY_LEN(tools); tool++)
        json_array_append_new(list,
                              json_pack("{s:s, s:s, s:o, s:{s:b}}", "name", tool->name,
                                        "description", tool->help, "inputSchema", schema_of(tool),
                                        "annotations", "readOnlyHint", tool->only_reads));
    return list;
}

json_t *tools_instructions(const struct run *run)
{
    const json_t *rules = json_object_get(json_object_get(run->task->entry, "grant"), "allow");

    return json_sprintf(
        "These tools work in one Linux sandbox, which lasts for this session. The user's input "
        "files are in /home/user.%s Each call may take %s. %s",
        run->out_fd >= 0 ? " Files that you make there go to the user at the end." : "",
        format_duration(run->timeout_ms).text,
        json_array_size(rules) ? "It reaches only the hosts that the user has allowed."
                               : "It has no network.");
}

const struct tool *tools_find(const char *name)
{
    for (const struct tool *tool = tools; tool < tools + ARRAY_LEN(tools); tool++) {
        if (str_equal(tool->name, name))
            return tool;
    }
    return NULL;
}

static bool fits(const struct parameter *parameter, const json_t *value)
{
    const char *const *choice = parameter->choices;

    if (parameter->is_number)
        return json_is_integer(value) && json_integer_value(value) >= 0;
    while (json_is_string(value) && *choice && !str_equal(*choice, json_string_value(value)))
        choice++;
    return json_is_string(value) && (*choice || !*parameter->choices);
}

static int check_arguments(const struct tool *tool, json_t *arguments, struct error *err)
{
    json_auto_t *schema = schema_of(tool);
    AUTO_FREE char *text = json_dumps(schema, JSON_COMPACT);
    json_auto_t *unknown = json_copy(arguments);

    for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++) {
        if (json_is_null(json_object_get(arguments, parameter->name)))
            json_object_del(arguments, parameter->name);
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

static void tell_timeout(struct tool_call *call)
{
    const struct run *run = call->mcp->run;

    buffer_printf(
        &call->reply.notes,
        "[It was stopped after %s, the limit for one call. Do less at a time, or start it with "
        "run_command as `nohup COMMAND >log 2>&1 &` and read the log later.%s]\n",
        format_duration(run->timeout_ms).text,
        policy_asks(&run->task->policy)
            ? " If a request was waiting for an approval, ask the user to run "
              "`cloche approvals`, and then send the same request again."
            : "");
}

static void tell_loss(struct tool_call *call, enum ending ending)
{
    buffer_printf(
        &call->reply.notes,
        "[The sandbox has died: it %s. Its files and variables are lost. The next call gets a new "
        "one%s.]\n",
        ending_explain(ending), call->mcp->snapshot_count ? ", or use rollback" : "");
}

static int check_and_run(const struct tool *tool, struct tool_call *call, struct error *err)
{
    struct mcp_session *mcp = call->mcp;

    int r = check_arguments(tool, call->arguments, err);
    if (r < 0)
        return r;
    if (tool->run == roll_back) /* it brings a sandbox of its own */
        return roll_back(call, err);
    r = mcp_session_prepare(mcp, err);
    if (r < 0)
        return r;
    /* From now, so that the sandbox's start is not counted. */
    call->peer = http_peer_of_session(mcp->home, mcp->sandbox.name);
    call->peer.deadline_ms = clock_ms() + mcp->run->timeout_ms;
    call->peer.patience_ms = -1;
    call->peer.stop_fd = call->stop_fd;
    return tool->run(call, err);
}

json_t *tools_use(const struct tool *tool, struct tool_call *call)
{
    struct error err;

    int r = check_and_run(tool, call, &err);
    enum ending ending = ENDING_CRASHED;
    bool is_lost = mcp_session_is_lost(call->mcp, &ending);
    call->reply.is_error |= r < 0 || is_lost;
    if (is_lost)
        tell_loss(call, ending);
    else if (r < 0 && call->peer.deadline_ms && clock_ms() >= call->peer.deadline_ms)
        tell_timeout(call);
    else if (r < 0)
        buffer_printf(&call->reply.notes, "[Error: %s]\n", err.text);
    mcp_session_tell_denials(call->mcp, &call->reply.notes);
    return reply_finish(&call->reply);
}
