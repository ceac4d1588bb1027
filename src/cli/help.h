/* What a command takes, the layout of its --help, and the explanations that several share. */
#pragma once

#include "base/util.h"

struct option_spec {
    const char *name;  /* "--memory"; NULL ends a table */
    const char *value; /* its value's name in the help, or NULL if it takes none */
    const char *help;
};

/* The help printer wraps each option's help, and each line of `about` and `notes` that does not
 * begin with a space. The man page, the completions and tests/e2e/test_help.py read its output. */
struct usage {
    const char *synopsis; /* the lines that begin with "Usage:" */
    const char *about;
    const struct option_spec *options; /* or NULL */
    uint64_t omitted; /* the options of a shared table that this command refuses, as OPTION_BITs */
    const struct subcommand *subcommands; /* or NULL */
    const char *notes;                    /* or NULL */
    const char *example;                  /* lines that begin with two spaces */
};

struct subcommand {
    const char *name; /* "key create"; NULL ends a table */
    const char *summary;
    /* It shares its parent's table of options, since an option may come before the subcommand's
     * name. NULL for a subcommand that the parent hands to another parser. */
    const struct usage *usage;
};

#define OPTION_BIT(index) (UINT64_C(1) << (index))
#define EVERY_OPTION UINT64_MAX

#define HELP_LONG_LIVED                                                            \
    "A long-lived sandbox is one that 'cloche create' or an SDK has started on a " \
    "server. 'cloche ls' lists their ids."
#define HELP_OWNER "An owner is a name that API keys, sandboxes and secrets belong to."
#define HELP_TASK                                                                    \
    "A task holds the user's prompt and a grant, which is the most that the task's " \
    "sandboxes may do."
#define HELP_RECEIPT "A receipt is a signed copy of the log of what a sandbox did."
#define HELP_TEMPLATE "A template is the read-only system that a sandbox starts from."
#define HELP_TIER                                                                      \
    "A tier is a kind of isolation: microvm (a virtual machine), gvisor (a kernel in " \
    "user space) or container (the host's kernel, for trusted code only). The choice " \
    "auto means microvm where KVM works well, and gvisor elsewhere."
#define HELP_LABELS                                                                     \
    "Cloche labels data as untrusted unless you call it trusted, and you can also "     \
    "label it private. A sandbox that holds both untrusted and private data can reach " \
    "only the hosts that --cleared-host names."
#define HELP_UNITS "Write a SIZE like 512M or 2G, and a TIME like 90s, 2m or 1h."

#define HELP_MEMORY "Limit memory. The default is 1G, unless the server sets another."
#define HELP_CPUS                                                                             \
    "Limit CPU time to N CPUs, which may be a fraction. The default is 1, unless the server " \
    "sets another."
#define HELP_PIDS "Limit the number of processes and threads. The default is 512."
#define HELP_DISK \
    "Limit the total size of written files. The default is 10G, unless the server sets another."

/* Prints a command's help on standard output. */
void help_print(const struct usage *usage);

/* Wraps each line that does not begin with a space. `text` ends with a line break. */
void help_print_text(FILE *to, const char *text);

/* One row of a list of commands. The completions need it on one line, so keep `summary` short. */
void help_print_command(FILE *to, const char *name, const char *summary);
