/* Applies E2B's `network.rules` to a request. Only the rules of the host itself count, or else
 * those of the longest wildcard that matches it. */
#pragma once

#include "egress/mask.h"
#include "egress/secrets_link.h"
#include "http/head.h"

/* The headers that the rules have for one target. */
struct transform {
    uint16_t indexes[KEYRING_MAX_HEADERS]; /* among the link's */
    bool is_due[KEYRING_MAX_HEADERS];      /* in the present request */
    size_t count;
    bool has_credential;
    bool names_port; /* it is 443, or the rules give it: nothing but HTTP may be spoken there */
};

void transform_find(struct transform *transform, const struct secrets_link *link,
                    const struct target *target);

/* Takes out the request's own headers of those names, so that none is taken for a stranger's. */
void transform_remove(struct transform *transform, const struct secrets_link *link,
                      struct http_head *request);
/* Then puts in the rules', with the values that the stored secrets have now. */
struct decision transform_add(const struct transform *transform, struct secrets_link *link,
                              struct http_head *request);

/* Adds the rules' credentials, whether or not a request has used them. False if it is full. */
bool transform_hide(const struct transform *transform, struct secrets_link *link,
                    struct mask *mask);
