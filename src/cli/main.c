#include "base/text.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"

#include <fcntl.h>
#include <signal.h>

static const struct command {
    const char *name;
    int (*run)(struct args *args, struct error *err);
    const char *summary;
    const char *heading; /* in the help, if this command begins a group */
    bool has_subcommands;
} commands[] = {
    {"run", command_run, .summary = "Run one command or Python script, then destroy the sandbox.",
     .heading = "Run code in a throwaway sandbox"},
    {"mcp", command_mcp, .summary = "Give a model sandboxes through the Model Context Protocol."},
    {"create", command_create, .summary = "Start a long-lived sandbox and print its id.",
     .heading = "Work with long-lived sandboxes, which need a running server"},
    {"exec", command_exec, .summary = "Run a command in a long-lived sandbox."},
    {"shell", command_shell, .summary = "Open an interactive shell in a long-lived sandbox."},
    {"cp", command_cp, .summary = "Copy files into or out of a long-lived sandbox."},
    {"ls", command_ls, .summary = "List sandboxes or snapshots."},
    {"pause", command_pause, .summary = "Save a sandbox to disk and stop it."},
    {"resume", command_resume, .summary = "Start a paused sandbox again."},
    {"snapshot", command_snapshot,
     .summary = "Save a sandbox's state while the sandbox keeps running."},
    {"fork", command_fork, .summary = "Copy a running sandbox, including its processes."},
    {"rollback", command_rollback, .summary = "Return a sandbox to the state saved in a snapshot."},
    {"rm", command_rm, .summary = "Destroy sandboxes, or delete snapshots."},
    {"serve", command_serve,
     .summary = "Start the server, which keeps sandboxes ready and serves the API.",
     .heading = "Run and manage a server"},
    {"status", command_status,
     .summary = "Show how many sandboxes the server has ready and in use."},
    {"console", command_console, .summary = "Print a sign-in link for the server's web console."},
    {"env", command_env, .summary = "Print the variables that point the E2B SDKs at the server."},
    {"key", command_key, .summary = "Manage API keys, or print the key that verifies receipts.",
     .has_subcommands = true},
    {"secret", command_secret,
     .summary = "Manage the credentials that the server stores for sandboxes.",
     .has_subcommands = true},
    {"gateway", command_gateway, .summary = "Serve one API for all the servers of a cluster."},
    {"policy", command_policy,
     .summary = "Test a URL against a network policy, or learn a policy from logs.",
     .heading = "Control what sandboxes may do", .has_subcommands = true},
    {"task", command_task,
     .summary = "Manage tasks, which tie sandboxes to a prompt and its permissions.",
     .has_subcommands = true},
    {"approvals", command_approvals,
     .summary = "List the actions that are waiting for a person's decision."},
    {"approve", command_approve, .summary = "Allow an action that is waiting."},
    {"deny", command_deny, .summary = "Refuse an action that is waiting."},
    {"log", command_log, .summary = "Show the log of a sandbox, a task or a receipt.",
     .heading = "See what sandboxes did"},
    {"events", command_events, .summary = "Show what every sandbox does, as it happens."},
    {"receipt", command_receipt, .summary = "Print a receipt, which is a signed copy of a log."},
    {"verify", command_verify, .summary = "Check that a receipt is genuine."},
    {"replay", command_replay, .summary = "Repeat the runs in a receipt and report what differs."},
    {"doctor", command_doctor,
     .summary = "Check which kinds of isolation work here, and suggest fixes.",
     .heading = "Set up this host"},
    {"template", command_template,
     .summary = "Manage templates, the systems that sandboxes start from.",
     .has_subcommands = true},
    {"gc", command_gc, .summary = "Free the disk space of unused images, caches and old logs."},
};

static void print_help(FILE *to)
{
    help_print_text(to,
                    "Cloche runs untrusted code in a sandbox and returns its output and files.\n\n"
                    "Usage: cloche COMMAND [options]\n");
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (commands[i].heading)
            fprintf(to, "\n%s:\n", commands[i].heading);
        help_print_command(to, commands[i].name, commands[i].summary);
    }
    help_print_text(
        to, "\nRun 'cloche COMMAND --help' to see what a command does and which options it takes. "
            "'cloche --version' prints the version.\n\n"
            "Cloche keeps its templates, keys and logs in the folder $CLOCHE_HOME, which is "
            "~/.local/state/cloche by default. To use a server on another host, set $CLOCHE_URL to "
            "its address and $CLOCHE_KEY to an API key. Commands then need no root.\n\n"
            "Example:\n"
            "  cloche run --in sales.csv --out results --code quartiles.py\n");
}

/* What these do is the business of a server's own host, whatever their options. */
static int refuse_if_local(const char *name, struct error *err)
{
    static const char *const reasons[][2] = {
        {"serve", "'cloche serve' starts a server on this host"},
        {"gateway", "'cloche gateway' starts a gateway on this host"},
        {"env", "'cloche env' makes a key, as only an operator can"},
        {"gc", "'cloche gc' frees a host's own images"},
        {"replay", "'cloche replay' compares runs on a host's own templates"},
    };

    for (size_t i = 0; i < ARRAY_LEN(reasons); i++) {
        if (str_equal(name, reasons[i][0]))
            return remote_refuse(reasons[i][1], err);
    }
    return 0;
}

static bool asks_for_help(const struct command *command, char **words)
{
    if (command->has_subcommands && words[0] && *words[0] != '-')
        words++;
    return str_equal(words[0] ?: "", "--help");
}

static int run_command(const struct command *command, char **words, struct error *err)
{
    struct args args = {.command = command->name, .rest = words};

    int r = remote_check(err);
    if (r == 0 && remote_is_on())
        r = refuse_if_local(command->name, err);
    if (r < 0 && !asks_for_help(command, words))
        return r;
    return command->run(&args, err);
}

/* For 'cloche help COMMAND [SUBCOMMAND]'. */
static int run_for_help(const struct command *command, char *subcommand, struct error *err)
{
    char *words[] = {subcommand, "--help", NULL};
    bool names_subcommand = command->has_subcommands && subcommand && *subcommand != '-';

    return run_command(command, names_subcommand ? words : words + 1, err);
}

static int dispatch(char **words, struct error *err)
{
    bool is_help = str_equal(words[0], "help");
    const char *name = is_help ? words[1] : words[0];

    if (!name || str_equal(name, "--help") || str_equal(name, "-h")) {
        print_help(stdout);
        return 0;
    }
    if (str_equal(name, "--version")) {
        puts("cloche " CLOCHE_VERSION);
        return 0;
    }
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (!str_equal(name, commands[i].name))
            continue;
        if (is_help)
            return run_for_help(&commands[i], words[2], err);
        return run_command(&commands[i], words + 1, err);
    }
    return err_set(err, -EINVAL, "there is no command '%s'; see 'cloche --help'", name);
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
