/* Requests for what is inside a sandbox: who may make them, and to which service they go. */
#pragma once

#include "api/api.h"

/* Checks the request's token, wakes the sandbox if it resumes by itself, and passes the request on.
 */
int inward_serve(struct client *client, const struct destination *destination, struct error *err);
/* For a gateway; see wire/node.h. */
int inward_name_signer(struct client *client, struct error *err);
