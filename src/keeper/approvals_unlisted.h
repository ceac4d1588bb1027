/* The keeper's side of connections that no rule allows, and that wait for a person.
 *
 * All of a sandbox's connections to one host and port share a question. The answers are in the log,
 * under a digest of the sandbox's id and the target, so they outlive the proxy and the keeper, and
 * a fork has none of them.
 */
#pragma once

#include "audit/approvals.h"
#include "policy/target.h"

#define UNLISTED_WAITERS_MAX 128

/* Where to ask and to answer. `log` may be NULL. */
struct asker {
    struct log *log;
    int proxy_fd;
    uint64_t timeout_ms;
    unsigned labels; /* the sandbox's */
};

/* All zero holds none. */
struct approvals_unlisted {
    struct asks asks;
    uint64_t next_look_ms;
    size_t count;
    struct unlisted_waiter {
        uint32_t ticket;
        struct target target;
        struct digest_hex digest;
        char question[LOG_ID_BYTES]; /* empty while there is no room to ask */
        uint64_t since_ms;
    } waiters[UNLISTED_WAITERS_MAX + 1]; /* the oldest first; the last is for a newcomer */
};

/* Sends PROXY_ANSWER. */
void asker_answer(const struct asker *asker, uint32_t ticket, bool allowed, const char *reason);
/* Refuses the ticket, and returns false, if the sandbox has no log in which a person could answer.
 */
bool asker_can_ask(const struct asker *asker, uint32_t ticket);

/* Handles PROXY_ASK_UNLISTED. */
void approvals_unlisted_add(struct approvals_unlisted *unlisted, const struct asker *asker,
                            struct cursor *question);
/* The question stays open, so that the program can try again and use the answer. */
void approvals_unlisted_withdraw(struct approvals_unlisted *unlisted, uint32_t ticket);
/* Returns the time by which to come back. */
uint64_t approvals_unlisted_advance(struct approvals_unlisted *unlisted, const struct asker *asker);

/* Whether a person has yet to answer one of its questions, even if no connection waits for that. */
bool approvals_unlisted_are_open(struct approvals_unlisted *unlisted, struct log *log);
/* For a sandbox that has ended: takes back the questions that are open. */
void approvals_unlisted_abandon(struct approvals_unlisted *unlisted, struct log *log);
void approvals_unlisted_done(struct approvals_unlisted *unlisted);
