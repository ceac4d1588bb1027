/* cloche-sudo: stands in for sudo in an image that an SDK has built and that has none.
 *
 * It is set-user-id root inside the sandbox, and gives `user` what the rule in /etc/sudoers.d
 * would: anything, with no password. Unlike sudo it keeps the environment, as with -E. It is no
 * boundary. Where a sandbox must have no sudo, no_new_privs takes its power away.
 */
#include "base/io.h"
#include "base/users.h"

#include <err.h>
#include <getopt.h>
#include <grp.h>

struct options {
    const char *user;
    bool wants_shell, wants_login, needs_no_command;
};

static struct options read_options(int argc, char **argv)
{
    static const struct option long_options[] = {
        {"user", required_argument, NULL, 'u'}, {"preserve-env", optional_argument, NULL, 'E'},
        {"set-home", no_argument, NULL, 'H'},   {"non-interactive", no_argument, NULL, 'n'},
        {"stdin", no_argument, NULL, 'S'},      {"login", no_argument, NULL, 'i'},
        {"shell", no_argument, NULL, 's'},      {0},
    };
    struct options options = {.user = "root"};

    for (int option;
         (option = getopt_long(argc, argv, "+u:p:EHnSiskKv", long_options, NULL)) > 0;) {
        if (option == '?')
            errx(EXIT_FAILURE, "this is Cloche's stand-in; for that option, install sudo");
        if (option == 'u')
            options.user = optarg + (*optarg == '#');
        options.wants_shell |= option == 's' || option == 'i';
        options.wants_login |= option == 'i';
        options.needs_no_command |= strchr("kKv", option) != NULL;
    }
    return options;
}

static void check_caller(void)
{
    struct error ignored;
    struct user allowed;

    if (geteuid() != 0)
        errx(EXIT_FAILURE, "nothing in this sandbox may gain privileges; use --writable");
    if (getuid() != 0 && (user_find("user", &allowed, &ignored) < 0 || allowed.uid != getuid()))
        errx(EXIT_FAILURE, "only root and user may use sudo, and not %s", user_name(getuid()).text);
}

static void become(const struct options *options)
{
    gid_t groups[USER_MAX_GROUPS];
    struct error error;
    struct user user;

    if (user_find(options->user, &user, &error) < 0)
        errx(EXIT_FAILURE, "%s", error.text);
    if (setenv("SUDO_USER", user_name(getuid()).text, true) < 0 ||
        setenv("HOME", user.home, true) < 0 || setenv("USER", user.name.text, true) < 0 ||
        setenv("LOGNAME", user.name.text, true) < 0)
        err(EXIT_FAILURE, "set the variables");
    if (setgroups(user_groups(&user, groups), groups) < 0 ||
        setresgid(user.gid, user.gid, user.gid) < 0 || setresuid(user.uid, user.uid, user.uid) < 0)
        err(EXIT_FAILURE, "become %s", user.name.text);
    if (options->wants_login && chdir(user.home) < 0)
        warn("enter %s", user.home);
}

/* The shell reads its profile if asked to, and then runs the command, or else its input. */
static char **in_shell(const struct options *options, char **command, size_t count)
{
    char **argv = calloc(count + 6, sizeof(*argv)), **next = argv;

    if (!argv)
        errx(EXIT_FAILURE, "out of memory");
    *next++ = access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
    if (options->wants_login)
        *next++ = "-l";
    if (count > 0) {
        *next++ = "-c";
        *next++ = "\"$@\"";
        *next++ = "sudo";
        memcpy(next, command, count * sizeof(*command));
    }
    return argv;
}

int main(int argc, char **argv)
{
    const struct options options = read_options(argc, argv);

    check_caller();
    become(&options);
    while (optind < argc && argv[optind][strcspn(argv[optind], "=/")] == '=')
        putenv(argv[optind++]);
    if (optind >= argc && !options.wants_shell) {
        if (options.needs_no_command)
            return EXIT_SUCCESS;
        errx(EXIT_FAILURE, "usage: sudo [-u USER] [-i | -s] [NAME=VALUE...] COMMAND...");
    }
    char **command = argv + optind;
    if (options.wants_shell)
        command = in_shell(&options, command, (size_t)(argc - optind));
    execvp(command[0], command);
    err(EXIT_FAILURE, "%s", command[0]);
}
