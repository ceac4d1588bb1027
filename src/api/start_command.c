#include "api/start_command.h"

#include "api/start_command_script.h"
#include "base/text.h"

void start_command_put(struct buffer *script, const char *start, const char *ready)
{
    if (!*start && !*ready)
        return;
    buffer_printf(script, "start=");
    text_quote_for_shell(script, start);
    buffer_printf(script, "\nready=");
    text_quote_for_shell(script, ready);
    buffer_printf(script, "\n%s", START_COMMAND_SCRIPT);
}
