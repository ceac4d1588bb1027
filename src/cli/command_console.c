#include "base/text.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"

static const struct option_spec specs[] = {
    {"--owner", "NAME",
     "Show only this owner's sandboxes. By default the console shows every owner's."},
    {"--sign-out", NULL,
     "Sign browsers out instead of printing a link. This ends every session, or with --owner "
     "only that owner's."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche console [options]\n",
    .about = "Prints a link that signs a browser in to the console, which is the running server's "
             "web interface. The link works once, and expires after 5 minutes. If $CLOCHE_KEY is "
             "set, the browser gets only that key's rights.\n",
    .options = specs,
    .notes = HELP_OWNER "\n",
    .example = "  cloche console --owner team-a\n",
};

int command_console(struct args *args, struct error *err)
{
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
