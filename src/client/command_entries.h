/* The fields of "command" and "result" entries, for the API and for `cloche mcp`. docs/receipts.md
 * describes them. `masks` are those of client/masking.h, or NULL. */
#pragma once

#include "base/digest.h"
#include "client/exec.h"

/* Sets `key` to the start of the masked text, and "cut" if there is more. If anything was masked it
 * drops "sha256", against which a value could be guessed. */
void command_entry_set_text(json_t *fields, const char *key, const char *text, size_t len,
                            const json_t *masks);
/* The same for "argv", from an array of strings. */
void command_entry_set_argv(json_t *fields, const json_t *argv, const json_t *masks);
/* As log_entry_file(), with the path masked. */
json_t *command_entry_file(const char *path, uint64_t size, const struct digest_hex *sha256,
                           unsigned labels, const json_t *masks);
/* The start of a command or a cell as its author wrote it, or NULL for any other entry. */
json_t *command_entry_brief(const json_t *fields);

/* For a command that has no exit status. */
json_t *command_result_without_status(const char *ended_by);
json_t *command_result_of_exit(const struct exec_result *result);

/* Finds how a cell ended, in the interpreter's answer as that streams by. All zero is the start. */
struct cell_watch {
    char line[320]; /* the start of the present one */
    size_t len;
    char error[128]; /* the class of its exception */
    int exit_code;
    bool has_ended;
};

void cell_watch_take(struct cell_watch *watch, struct cursor part);
/* Once it has ended. */
json_t *cell_watch_result(const struct cell_watch *watch, const json_t *masks);
