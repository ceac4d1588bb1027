#include "base/text.h"
#include "cli/api_client.h"
#include "cli/commands.h"

int command_console(struct args *args, struct error *err)
{
    const struct usage usage = {
        "Usage: cloche console [options]\n\n"
        "Prints a link that signs a browser in to the running server's console. It works once,\n"
        "within 5 minutes. With CLOCHE_KEY, the session has only that key's rights.\n",
        (const struct option_spec[]){
            {"--owner", "NAME", "Show only this owner's sandboxes (default: everyone's)"},
            {"--sign-out", NULL, "Print no link, and end everyone's sessions, or the owner's"},
            {0}},
        NULL,
    };
    AUTO_BUFFER struct buffer link = {0};
    json_auto_t *answer = NULL;
    const char *given[2];

    int r = args_read(args, &usage, given, 0, 0, err);
    if (r < 0)
        return r;
    json_t *body = json_pack("{s:o*}", "owner", given[0] ? json_text(given[0]) : NULL);
    if (given[1])
        return api_call("POST", "/cloche/v1/console/sign-out", body, NULL, err);
    r = api_call("POST", "/cloche/v1/console/links", body, &answer, err);
    if (r < 0)
        return r;

    const json_t *notices = json_object_get(answer, "notices");
    for (size_t i = 0; i < json_array_size(notices); i++)
        say("%s", json_text_at(notices, i));
    const char *url = json_get_text(answer, "url", "");
    text_escape(&link, url, strlen(url), TEXT_ONE_LINE);
    puts(buffer_text(&link) ?: "");
    return 0;
}
