/* Which sandbox is wanted, and how that is said to a keeper or to the server. */
#pragma once

#include "audit/log.h"
#include "client/limits.h"

struct sandbox_spec {
    const struct tier *tier;
    const char *template;
    struct limits limits;
    /* For a saved session, or NULL: its image in place of the template's, and to restore its
     * memory, its folder there and its runtime copy. */
    const char *image, *saved, *runtime_copy;
    struct folder folders[FOLDERS_MAX];
    size_t folder_count;
    bool copies_folders; /* because they cannot be shared */
    /* These go with the claim, and so not through the server. */
    const char *policy; /* JSON, or NULL to allow nothing */
    bool has_secrets;
    unsigned labels;     /* that it starts with */
    struct log *log;     /* of its task, or NULL */
    bool public_only;    /* without a ceiling, no rule opens a private address */
    const char *session; /* its name, or NULL for a sandbox that ends with its client */
    bool is_clone;       /* a restored session gets an identity of its own */
    bool cold;           /* boot it, even if there is a snapshot or a pool */
    bool alone;          /* do not ask the server */
};

void sandbox_spec_put(struct buffer *buf, const struct sandbox_spec *spec);
/* The result points into the message. */
int sandbox_spec_take(struct cursor *cur, struct sandbox_spec *spec, struct error *err);
