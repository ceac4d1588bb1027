/* Requests for what is inside a sandbox: who may make them, and to which service they go. */
#pragma once

#include "api/api.h"

struct destination {
    char id[ID_DIGITS + 1]; /* empty for a signed URL, whose signature must tell */
    uint16_t port;
};

/* Checks the request's token, wakes the sandbox if it resumes by itself, and passes the request on.
 */
int inward_serve(struct client *client, const struct destination *destination, struct error *err);
