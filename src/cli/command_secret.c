#include "base/io.h"
#include "base/text.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/timeline.h"

#include <signal.h>
#include <termios.h>

#define SECRETS "/secrets"
#define INPUT_MAX_BYTES (256 * KIB) /* the server has a lower limit, which it names */
#define TERMINAL_LINE_BYTES 4096    /* Linux drops the rest of a longer line */

enum {
    OPT_OWNER,
    OPT_JSON,
    OPT_COUNT,
};

static const struct option_spec specs[] = {
    [OPT_OWNER] = {"--owner", "NAME",
                   "Act on this owner's secrets. The default owner is named 'default'."},
    [OPT_JSON] = {"--json", NULL, "Print the server's answer as JSON."},
    {0},
};

static const struct usage set_usage = {
    .synopsis = "Usage: cloche secret set [options] NAME\n",
    .about = "Stores a secret, such as an API key, on the running server. The value is read from "
             "standard input, and a terminal does not echo it. No command shows the value again. "
             "If NAME exists already, running sandboxes use the new value at once.\n",
    .options = specs,
    .notes = HELP_OWNER "\n",
    .example = "  cloche secret set API_KEY < key.txt\n"
               "  cloche create --allow api.example.com --secret API_KEY@api.example.com\n",
};

static const struct usage ls_usage = {
    .synopsis = "Usage: cloche secret ls [options]\n",
    .about = "Lists the secrets that the running server stores, with each secret's version and "
             "the time of its last change. Values are never shown.\n",
    .options = specs,
    .notes = HELP_OWNER "\n",
    .example = "  cloche secret ls --owner team-a\n",
};

static const struct usage rm_usage = {
    .synopsis = "Usage: cloche secret rm [options] NAME\n",
    .about = "Deletes a secret that the running server stores. Running sandboxes lose the use of "
             "it at once.\n",
    .options = specs,
    .omitted = OPTION_BIT(OPT_JSON),
    .notes = HELP_OWNER "\n",
    .example = "  cloche secret rm API_KEY\n",
};

static const struct subcommand subcommands[] = {
    {"secret set", "Store a secret, or replace its value.", &set_usage},
    {"secret ls", "List the stored secrets, without their values.", &ls_usage},
    {"secret rm", "Delete a secret, and revoke it in running sandboxes.", &rm_usage},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche secret SUBCOMMAND [options]\n",
    .about = "Manages the secrets, such as API keys, that the running server stores. A sandbox "
             "never sees a secret's value. It gets a placeholder, and Cloche puts the real value "
             "into requests to the host that you name.\n",
    .options = specs,
    .subcommands = subcommands,
    .example = "  cloche secret set API_KEY < key.txt\n"
               "  cloche create --allow api.example.com --secret API_KEY@api.example.com\n",
};

static struct termios usual_modes;

static void restore_and_die(int signal_number)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual_modes);
    signal(signal_number, SIG_DFL);
    raise(signal_number);
}

static void handle_endings(sighandler_t handler)
{
    static const int endings[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP};

    for (size_t i = 0; i < ARRAY_LEN(endings); i++)
        signal(endings[i], handler);
}

static int read_from_terminal(struct buffer *value, struct error *err)
{
    char line[TERMINAL_LINE_BYTES];

    if (tcgetattr(STDIN_FILENO, &usual_modes) < 0)
        return err_sys(err, "read the terminal's modes");
    struct termios quiet = usual_modes;
    quiet.c_lflag = (quiet.c_lflag & ~(tcflag_t)ECHO) | ICANON | ECHONL;
    handle_endings(restore_and_die);
    if (tcsetattr(STDIN_FILENO, TCSAFLUSH, &quiet) < 0)
        return err_sys(err, "turn off the terminal's echo");
    fputs("Value: ", stderr);
    ssize_t len = TEMP_FAILURE_RETRY(read(STDIN_FILENO, line, sizeof(line)));
    int r = len < 0 ? err_sys(err, "read the value") : 0;
    /* This also drops any further lines that were pasted, which a shell would run. */
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &usual_modes);
    handle_endings(SIG_DFL);
    if (r < 0)
        return r;
    if (len == sizeof(line))
        return err_set(err, -EFBIG,
                       "the value is too long for a terminal's line; give it as a file, with <");
    buffer_put(value, line, (size_t)len);
    return 0;
}

static int read_value(json_t **ret_value, struct error *err)
{
    AUTO_BUFFER struct buffer value = {0};
    int r = 0;

    if (isatty(STDIN_FILENO))
        r = read_from_terminal(&value, err);
    else if (read_all(STDIN_FILENO, &value, INPUT_MAX_BYTES) < 0)
        r = err_sys(err, "read the value from standard input");
    if (r < 0)
        return r;
    r = text_decode(&value, "the value", err);
    if (r < 0)
        return r;
    const char *text = buffer_text(&value) ?: "";
    if (!text[strspn(text, "\r\n")])
        return err_set(err, -EINVAL, "the value is empty; give it on standard input");
    *ret_value = json_string(text); /* the server drops the end of the line */
    return *ret_value ? 0 : err_set(err, -EINVAL, "the value is not UTF-8 text");
}

/* `name` is NULL for the list. */
static struct http_target target_of(const char *name, const char *owner)
{
    const struct http_target query = http_target(owner ? "?owner=" : "", owner ?: "", "");

    return http_target(name ? SECRETS "/" : SECRETS, name ?: "", query.text);
}

static int set(const char *name, const char *const *given, struct error *err)
{
    json_auto_t *value = NULL;
    json_auto_t *answer = NULL;

    int r = read_value(&value, err);
    if (r < 0)
        return r;
    r = api_limit_to(API_ROUTES("POST " SECRETS, "POST " SECRETS "/"), err);
    if (r < 0)
        return r;
    r = api_call("POST", target_of(name, given[OPT_OWNER]).text, json_pack("{s:O}", "value", value),
                 &answer, err);
    if (r == -ENOENT)
        r = api_call("POST", target_of(NULL, given[OPT_OWNER]).text,
                     json_pack("{s:o, s:O}", "name", json_text(name), "value", value), &answer,
                     err);
    if (r < 0 || !given[OPT_JSON])
        return r;
    return json_print(answer, err);
}

static int list(const char *const *given, struct error *err)
{
    json_auto_t *all = json_array();

    int r = api_limit_to(API_ROUTES("GET " SECRETS), err);
    if (r < 0)
        return r;
    r = api_list(target_of(NULL, given[OPT_OWNER]).text, all, err);
    if (r < 0)
        return r;
    if (given[OPT_JSON])
        return json_print(all, err);
    printf("%-32s %-8s %s\n", "NAME", "VERSION", "UPDATED");
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *secret = json_array_get(all, i);
        timeline_print("%-32s %-8lld %s", json_get_text(secret, "name", ""),
                       json_get_int(secret, "currentVersion"),
                       json_get_text(secret, "updatedAt", ""));
    }
    return 0;
}

int command_secret(struct args *args, struct error *err)
{
    const char *given[OPT_COUNT];

    /* More words are read than any action takes, so that no error quotes a value among them. */
    int r = args_read(args, &usage, given, 0, SIZE_MAX, err);
    if (r < 0)
        return r;
    const char *action = args->rest[0] ?: "", *name = args->rest[0] ? args->rest[1] : NULL;
    bool has_one_name = name && *name && !args->rest[2];
    if (str_equal(action, "ls") && !name)
        return list(given, err);
    if (str_equal(action, "rm") && has_one_name)
        return api_call("DELETE", target_of(name, given[OPT_OWNER]).text, NULL, NULL, err);
    if (str_equal(action, "set") && has_one_name && !strchr(name, '='))
        return set(name, given, err);
    return err_set(err, -EINVAL,
                   "write 'set NAME' with the value on standard input, 'ls' or 'rm NAME'; see "
                   "'cloche secret --help'");
}
