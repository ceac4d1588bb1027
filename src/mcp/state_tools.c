#include "mcp/state_tools.h"

static const char *what_it_holds(const struct mcp_snapshot *snapshot)
{
    return snapshot->saved.memory ? "files, variables and processes"
                                  : "files, but not variables or processes";
}

int state_tools_snapshot(struct tool_call *call, struct error *err)
{
    const char *name = json_get_text(call->arguments, "name", "latest");
    const struct mcp_snapshot *snapshot = NULL;

    if (!*name || strlen(name) > SNAPSHOT_NAME_MAX)
        return err_set(err, -EINVAL, "give a name of up to %d bytes", SNAPSHOT_NAME_MAX);
    int r = mcp_sandbox_snapshot(call->box, name, &snapshot, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Took the snapshot '%s', with the %s.\n", name,
                  what_it_holds(snapshot));
    if (str_equal(name, SNAPSHOT_START))
        buffer_printf(&call->reply.notes,
                      "That name meant the input files as they first were. To get those now, use "
                      "close_sandbox.\n");
    return 0;
}

static int start_over(struct tool_call *call, struct error *err)
{
    int r = mcp_sandbox_start_over(call->box, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes,
                  "Rolled back to '" SNAPSHOT_START "': the input files as they first were, with "
                  "no variables or processes. Your snapshots remain.\n");
    return 0;
}

int state_tools_roll_back(struct tool_call *call, struct error *err)
{
    const char *name = json_get_text(call->arguments, "name", NULL);
    const struct mcp_snapshot *snapshot = NULL;

    if (name && str_equal(name, SNAPSHOT_START) && !mcp_sandbox_has_snapshot(call->box, name))
        return start_over(call, err);
    int r = mcp_sandbox_roll_back(call->box, name, &snapshot, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Rolled back to '%s', with its %s.\n", snapshot->name,
                  what_it_holds(snapshot));
    for (size_t i = 0; snapshot->saved.memory && i < snapshot->running.count; i++)
        buffer_printf(&call->reply.notes,
                      "The background command %u (%s) goes on from there. poll_command has its "
                      "output from now on.\n",
                      snapshot->running.items[i].id, snapshot->running.items[i].label);
    return 0;
}

int state_tools_close(struct tool_call *call, struct error *err)
{
    int r = mcp_sandbox_close(call->box, &call->reply.notes, err);
    if (r < 0)
        return r;
    buffer_printf(&call->reply.notes, "Closed the sandbox '%s'.\n", call->box->name);
    return 0;
}
