/* The person's side of approvals: what waits, and deciding it. */
#pragma once

#include "base/json.h"
#include "base/paths.h"

/* Appends those that wait, the oldest first. `owner` is NULL for the operator. */
int approvals_list(const struct home *home, const char *owner, json_t *list, struct error *err);

struct ruling {
    const char *id;
    bool approves;
    const char *digest; /* what the person believes it to be, or NULL */
    const char *owner;  /* whose approver decides, or NULL for the operator */
    const char *scope;  /* "once", "sandbox", or NULL for once */
};

int approvals_decide(const struct home *home, const struct ruling *ruling, json_t **ret_view,
                     struct error *err);
