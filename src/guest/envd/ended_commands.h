/* The commands that have ended lately, for a client that connects too late to see the end.
 *
 * The oldest are forgotten early if there are too many, or they take too much memory. Nothing here
 * locks, and times come from the caller.
 */
#pragma once

#include "base/json.h"

#define ENDED_KEPT_MS 30000
#define ENDED_MAX 1024
#define ENDED_MAX_BYTES (8 * MIB)

/* All zero is empty. */
struct ended_commands {
    struct ended_command *oldest, *newest;
    size_t count, bytes;
};

/* Whether a request's "process" names the command that has this pid and this tag, or no tag. */
bool selector_matches(const json_t *selector, pid_t pid, const json_t *tag);

/* Takes `events`, an array of the messages that a late client is to get. */
void ended_commands_add(struct ended_commands *ended, pid_t pid, const json_t *tag, json_t *events,
                        uint64_t now_ms);
/* Returns a copy of the events of the latest command that matches, or NULL. */
json_t *ended_commands_find(const struct ended_commands *ended, const json_t *selector,
                            uint64_t now_ms);
/* Frees those whose time is up. Returns the time by which to come back. */
uint64_t ended_commands_expire(struct ended_commands *ended, uint64_t now_ms);
