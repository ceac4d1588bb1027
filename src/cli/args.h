/* Command-line options. Unlike getopt_long(), this accepts no abbreviations: a script that used one
 * would break when a later release added an option with the same beginning. */
#pragma once

#include "base/json.h"
#include "cli/help.h"

struct args {
    const char *command;
    char **rest;   /* ends with NULL */
    json_t *pairs; /* if it is set, args_read() adds to it each option whose value is K=V */
};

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
