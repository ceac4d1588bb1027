#include "base/text.h"
#include "cli/api_client.h"
#include "cli/commands.h"

#include <fcntl.h>
#include <signal.h>

static const struct {
    const char *name;
    int (*run)(struct args *args, struct error *err);
    const char *summary;
} commands[] = {
    {"run", command_run, "Run a command or a Python script in a throwaway sandbox"},
    {"serve", command_serve, "Keep warm sandboxes ready, and serve the API"},
    {"gateway", command_gateway, "Serve the API for a cluster's nodes"},
    {"status", command_status, "Show the server's pools"},
    {"console", command_console, "Print a one-time link to the server's console"},
    {"create", command_create, "Start a long-lived sandbox on the server"},
    {"exec", command_exec, "Run a command in one"},
    {"shell", command_shell, "Open a terminal in one"},
    {"cp", command_cp, "Copy files into or out of one"},
    {"ls", command_ls, "List them, or their snapshots"},
    {"pause", command_pause, "Save one to disk and stop it"},
    {"resume", command_resume, "Let a paused one run again"},
    {"snapshot", command_snapshot, "Save one, which runs on"},
    {"fork", command_fork, "Copy one, processes and all"},
    {"rollback", command_rollback, "Put one back as it was in a snapshot"},
    {"rm", command_rm, "Kill them, or delete snapshots"},
    {"env", command_env, "Point the E2B SDKs at the server"},
    {"key", command_key, "Manage API keys, or print the key that verifies receipts"},
    {"secret", command_secret, "Store, rotate, list or revoke secrets on the server"},
    {"mcp", command_mcp, "Serve a sandbox to a model, by the Model Context Protocol"},
    {"task", command_task, "Create, list or remove tasks, or sign one's receipt"},
    {"approvals", command_approvals, "Show the actions that wait for a person"},
    {"approve", command_approve, "Let one happen"},
    {"deny", command_deny, "Refuse one"},
    {"log", command_log, "Show the timeline of a sandbox, a task or a receipt"},
    {"events", command_events, "Show what every sandbox does, as it happens"},
    {"receipt", command_receipt, "Sign a sandbox's or a task's log so far"},
    {"verify", command_verify, "Check a receipt, offline"},
    {"replay", command_replay, "Run a receipt's commands again, and say what differs"},
    {"template", command_template, "Build, import, list or remove templates"},
    {"gc", command_gc, "Free the images and the cache that nothing needs"},
    {"policy", command_policy, "Learn a network policy from runs, or check a URL against one"},
    {"doctor", command_doctor, "Show which isolation tiers work here, and how to fix the others"},
};

static void print_help(FILE *to)
{
    fprintf(to, "Cloche runs untrusted code in a sandbox and returns its output and files.\n\n"
                "Usage: cloche COMMAND [options]\n\nCommands:\n");
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        fprintf(to, "  %-10s %s\n", commands[i].name, commands[i].summary);
    fprintf(
        to,
        "\nExample:\n  cloche run --in sales.csv --out results --code quartiles.py\n\n"
        "'cloche COMMAND --help' shows a command's options. State is kept in $CLOCHE_HOME,\n"
        "by default ~/.local/state/cloche. With $CLOCHE_URL and $CLOCHE_KEY, commands use that\n"
        "server instead, and need no root.\n");
}

/* What these do is the business of a server's own host, whatever their options. */
static int refuse_if_local(const char *name, char **words, struct error *err)
{
    static const char *const reasons[][2] = {
        {"serve", "'cloche serve' starts a server on this host"},
        {"gateway", "'cloche gateway' starts a gateway on this host"},
        {"env", "'cloche env' makes a key, as only an operator can"},
        {"gc", "'cloche gc' frees a host's own images"},
        {"replay", "'cloche replay' compares runs on a host's own templates"},
    };

    for (size_t i = 0; i < ARRAY_LEN(reasons); i++) {
        if (str_equal(name, reasons[i][0]) && !str_equal(words[0] ?: "", "--help"))
            return remote_refuse(reasons[i][1], err);
    }
    return 0;
}

static int run_command(size_t index, struct args *args, struct error *err)
{
    int r = remote_check(err);
    if (r < 0 && !str_equal(args->rest[0] ?: "", "--help"))
        return r;
    r = remote_is_on() ? refuse_if_local(args->command, args->rest, err) : 0;
    if (r < 0)
        return r;
    return commands[index].run(args, err);
}

static int dispatch(char **words, struct error *err)
{
    static char *ask_for_help[] = {"--help", NULL};
    struct args args = {.command = words[0], .rest = words + 1};

    if (str_equal(words[0], "help") && words[1]) {
        args = (struct args){.command = words[1], .rest = ask_for_help};
    } else if (str_equal(words[0], "help") || str_equal(words[0], "--help") ||
               str_equal(words[0], "-h")) {
        print_help(stdout);
        return 0;
    } else if (str_equal(words[0], "--version")) {
        puts("cloche " CLOCHE_VERSION);
        return 0;
    }
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (str_equal(args.command, commands[i].name))
            return run_command(i, &args, err);
    }
    return err_set(err, -EINVAL, "there is no command '%s'; see 'cloche --help'", args.command);
}

int main(int argc, char **argv)
{
    struct error err;

    /* If one of these were closed, the next descriptor that we open would get the run's output. */
    for (int fd = 0; fd < 3; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            return EXIT_OWN_ERROR;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    if (argc < 2) {
        print_help(stderr);
        return EXIT_OWN_ERROR;
    }
    int status = dispatch(argv + 1, &err);
    api_end();
    if (status < 0)
        say("%s", err.text);
    return status < 0 ? EXIT_OWN_ERROR : status;
}
