/* Actions that wait for a person. Their whole state is in a task's log or a sandbox's own, so
 * whoever holds one and whoever decides it need no server between them. An id is LOG-ENTRY.
 * This is the side that asks, and audit/approvals_rulings.h the side that decides. */
#pragma once

#include "audit/task.h"

#define APPROVAL_POLL_MS 100
#define APPROVAL_DENIED_REASON "its approval was denied"

struct approval {
    char id[LOG_ID_BYTES]; /* empty until it has been asked for */
    enum approval_state {
        APPROVAL_PENDING,
        APPROVAL_USED, /* it was given, and has been spent on this request */
        APPROVAL_DENIED,
        APPROVAL_EXPIRED,
    } state;
    int64_t expires_ms;
    uint64_t seen; /* the log's size when `state` was found */
};

/* Spends an approval for this digest if there is one, and otherwise asks. Call it again with the
 * same `approval` while that is pending. `action` is what the person is shown. */
int approvals_request(struct log *log, const char *digest, json_t *action, uint64_t timeout_ms,
                      struct approval *approval, struct error *err);
/* Of one that is no longer pending. */
const char *approvals_explain(enum approval_state state);
/* Whether there is any point in calling that again yet. */
bool approvals_have_news(const struct log *log, const struct approval *approval);

/* A log's "ask" entries, each with the "state", "expires" and "scope" that later entries have given
 * it. All zero has read nothing. */
struct asks {
    json_t *by_id;
    json_t *by_digest; /* the latest for each */
    json_t *open;      /* by id, the oldest first: those that still wait */
    uint64_t offset;
};

#define AUTO_ASKS(name) AUTO(asks_done) struct asks name = {0}

/* Reads only what has been added since the last time. */
int asks_refresh(struct asks *asks, struct log *log, struct error *err);
void asks_done(struct asks *asks);

/* `ask` may be NULL. */
bool ask_is(const json_t *ask, const char *state);
/* The same, and it has not expired. */
bool ask_is_still(const json_t *ask, const char *state);
bool ask_is_for_connection(const json_t *ask);
int64_t ask_date(const json_t *ask, const char *key);

/* For a question that is waited for again. Its log may have come from another node, whose list had
 * it. This needs the log's lock. */
void ask_list_again(const json_t *ask);
/* So do these. The second releases `more`, an object of other fields or NULL. */
int ask_add(struct log *log, const char *digest, json_t *action, uint64_t timeout_ms,
            struct approval *approval, struct error *err);
int ask_change(struct log *log, const json_t *ask, const char *state, json_t *more,
               struct error *err);
