/* Actions that wait for a person. Their whole state is in the task's log, so whoever holds one and
 * whoever decides it need no server between them. An id is TASK-ENTRY. */
#pragma once

#include "audit/task.h"

#define APPROVAL_POLL_MS 100

struct approval {
    char id[LOG_ID_BYTES]; /* empty until it has been asked for */
    enum {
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
const char *approvals_explain(const struct approval *approval);
/* Whether there is any point in calling that again yet. */
bool approvals_have_news(const struct log *log, const struct approval *approval);

/* Appends those that wait. `owner` is NULL for the operator. */
int approvals_list(const struct home *home, const char *owner, json_t *list, struct error *err);

struct ruling {
    const char *id;
    bool approves;
    const char *digest; /* what the person believes it to be, or NULL */
    const char *owner;  /* whose approver decides, or NULL for the operator */
};

int approvals_decide(const struct home *home, const struct ruling *ruling, json_t **ret_view,
                     struct error *err);
