/* Command-line options. Unlike getopt_long(), this accepts no abbreviations: a script that used one
 * would break when a later release added an option with the same beginning. */
#pragma once

#include "base/json.h"

struct args {
    const char *command;
    char **rest;   /* ends with NULL */
    json_t *pairs; /* if it is set, args_read() adds to it each option whose value is K=V */
};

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

#define ARGS_END 1000 /* at the first word that is not an option, or after "--" */

/* Returns the next option's index in the table, or ARGS_END. For --help, prints it and exits. */
int args_next(struct args *args, const struct usage *usage, const char **ret_value,
              struct error *err);

/* Returns the usage of the subcommand that the words name, and makes errors name that subcommand.
 * Returns `usage` itself if they name none. It consumes no word. */
const struct usage *args_find_subcommand(struct args *args, const struct usage *usage);

/* For a command whose options come once each, among from `least` to `most` other words. Leaves
 * those in `args`. Each option's entry in `values` is its value, "" if it takes none, or NULL.
 * It calls args_find_subcommand() first, and a subcommand's name counts as one of the words. */
int args_read(struct args *args, const struct usage *usage, const char **values, size_t least,
              size_t most, struct error *err);

/* Adds NAME=VALUE to an object. */
int args_add_pair(json_t *object, const char *text, struct error *err);

/* Fails if any word is left. */
int args_finish(const struct args *args, struct error *err);
