/* Which sandbox is wanted, and how that is said to a keeper or to the server. */
#pragma once

#include "audit/log.h"
#include "client/limits.h"

enum lifetime {
    LIFETIME_ATTACHED, /* it ends when its client closes it, or dies */
    LIFETIME_DETACHED, /* it runs until it is told to end, and belongs to the server */
};

struct sandbox_spec {
    /* These are needed to start it, and a pool may have done so already. */
    const struct tier *tier;
    const char *template;
    struct limits limits;
    /* To start from what was saved, or else NULL: its image in place of the template's, and to
     * restore its memory, its folder there and its runtime copy. */
    const char *image, *saved, *runtime_copy;
    const char *sealed_mounts; /* the API's, which its monitor turns into folders; or NULL */
    struct folder folders[FOLDERS_MAX]; /* the mounts */
    size_t folder_count;
    bool copies_folders; /* because they cannot be shared */
    bool cold;           /* boot it, even if there is a snapshot or a pool */
    bool alone;          /* do not ask the server */
    bool needs_server;   /* for its ceilings: never start one without it */

    /* These go with the claim, and so not through the server. */
    enum lifetime lifetime;
    /* A session runs envd and takes requests by name, so it can serve many commands, change its
     * policy and be saved. Any other sandbox takes only its client's calls. */
    bool is_session;
    const char *name;      /* of a session. sandbox_open() draws one for an attached session */
    bool sudo;             /* its processes may gain privileges, and so Landlock is left off */
    const char *policy;    /* JSON, or NULL to allow nothing */
    bool has_secrets;      /* in its policy, to be read as the caller. Only an attached one can */
    struct cursor keyring; /* see egress/keyring.h; empty if it has none */
    uint64_t transferred_bytes; /* that count against max_transfer already */
    const char *step_mounts;    /* of a build's step, as MSG_CLAIM has them; or NULL */
    bool public_only;           /* without a ceiling, no rule opens a private address */
    bool is_clone;              /* restored memory gets an identity of its own */
    unsigned labels;            /* that it starts with */
    struct log *log;            /* its task's or its own, or NULL */
};

/* Refuses a combination that cannot be honoured. Both the client and the keeper call it. */
int sandbox_spec_check(const struct sandbox_spec *spec, struct error *err);

/* The part that is needed to start it. What is taken points into the message. */
void sandbox_spec_put(struct buffer *buf, const struct sandbox_spec *spec);
int sandbox_spec_take(struct cursor *cur, struct sandbox_spec *spec, struct error *err);

/* The mounts alone. Seals hold this form too, so a change needs a new version of theirs. */
void sandbox_folders_put(struct buffer *buf, const struct sandbox_spec *spec);
void sandbox_folders_take(struct cursor *cur, struct sandbox_spec *spec);

/* The limits and the part that goes with the claim, but for the log, which is a descriptor.
 * Taking it adds to the spec that the sandbox was started with, and checks the whole. */
void sandbox_claim_put(struct buffer *buf, const struct sandbox_spec *spec);
int sandbox_claim_take(struct cursor *cur, struct sandbox_spec *spec, struct error *err);
