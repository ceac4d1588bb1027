/* Tells one who follows a log when to stop: a sandbox's at its end, and a task's at its removal. */
#pragma once

#include "audit/log_reader.h"
#include "base/paths.h"

#define LOG_FOLLOWER_MS 250 /* how often to ask */

struct log_follower {
    const struct home *home;
    const char *id; /* a sandbox's or a task's */
    const struct log_reader *reader;
    uint64_t looked_ms; /* start with 0 */
};

/* Ask after each reading. When it says no, read once more. */
bool log_follower_goes_on(struct log_follower *follower);
