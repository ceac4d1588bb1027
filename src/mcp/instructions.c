#include "mcp/instructions.h"

#include "base/units.h"
#include "mcp/mcp_session.h"

#define INPUTS_TOLD_MAX 16

bool instructions_has_network(const struct policy *policy)
{
    return policy->rule_count > 0 || policy->askable.count > 0;
}

static void describe_inputs(const struct inputs *inputs, struct buffer *text)
{
    size_t told = 0;

    if (inputs->count == 0)
        return;
    buffer_printf(text, " Copies of the user's input files are in /home/user");
    for (size_t i = 0; i < MIN(inputs->count, INPUTS_TOLD_MAX); i++) {
        const struct input *input = &inputs->items[i];
        if (*input->name)
            buffer_printf(text, "%s%s%s", told++ ? ", " : ": ", input->name,
                          input->is_dir ? "/" : "");
    }
    buffer_printf(text, "%s.", told > 0 && told < inputs->count ? " and others" : "");
}

static void describe_mounts(const struct sandbox_spec *spec, struct buffer *text)
{
    for (size_t i = 0; i < spec->folder_count; i++)
        buffer_printf(text, "%s%s%s", i ? ", " : " These folders of the user's are read-only: ",
                      spec->folders[i].guest, i + 1 == spec->folder_count ? "." : "");
}

static void describe_network(const struct policy *policy, struct buffer *text)
{
    buffer_printf(text, instructions_has_network(policy)
                            ? " It reaches only the hosts that the user has allowed."
                            : " It has no network.");
    if (policy->askable.count > 0)
        buffer_printf(
            text,
            " A connection to another host waits until the user decides, with `cloche approvals`.");
    if (policy->secret_count == 0)
        return;
    buffer_printf(text, " These variables hold placeholders for the user's keys: ");
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        buffer_printf(text, "%s%s", i ? ", " : "",
                      secret->signs ? "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY" : secret->name);
    }
    buffer_printf(text, ". Use each as if it were the key: the real one is put in outside the "
                        "sandbox, in requests to its own host.");
}

json_t *instructions_write(const struct run *run, const char *workdir, const struct policy *policy)
{
    AUTO_BUFFER struct buffer text = {0};

    buffer_printf(&text, "These tools work in a Linux sandbox, which lasts for this session.");
    if (*workdir && !str_equal(workdir, GUEST_HOME))
        buffer_printf(&text,
                      " Here commands start in %.200s, and not in " GUEST_HOME ". Give the file "
                      "tools whole paths for the files there.",
                      workdir);
    describe_inputs(&run->inputs, &text);
    describe_mounts(&run->sandbox, &text);
    results_describe(run, &text);
    describe_network(policy, &text);
    buffer_printf(&text,
                  " Each call may take %s; use start_command for longer work. All chats that use "
                  "this server share the default sandbox. If the user wants your work kept apart, "
                  "or you find another chat's there, choose a name and give it as `sandbox` in "
                  "every call: that sandbox starts from the same inputs. There can be %d in all.",
                  format_duration(run->timeout_ms).text, SANDBOXES_MAX);
    return json_text(buffer_text(&text) ?: "");
}
