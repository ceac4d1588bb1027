/* Signing in to the console. A link is made by the operator or with a key, and is exchanged, once,
 * for a session with the same rights. net/console_site.h says how a browser shows a session. */
#pragma once

#include "api/api.h"

/* Sets the client's owner and rights from its cookie and its proof. */
int console_sessions_authenticate(struct client *client, struct error *err);
/* Ends all of an owner's links and sessions. */
int console_sessions_end_owners(const char *owner, struct error *err);

int console_sessions_make_link(struct client *client, struct error *err);
int console_sessions_end_all(struct client *client, struct error *err);
int console_sessions_sign_in(struct client *client, struct error *err);
int console_sessions_describe(struct client *client, struct error *err);
int console_sessions_sign_out(struct client *client, struct error *err);
