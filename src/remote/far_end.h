/* The server at $CLOCHE_URL, and connections to it. Any thread may call these, and they block. */
#pragma once

#include "base/error.h"
#include "http/link.h"

/* Reads the variables and the trusted authorities. Call it first, and only once. */
int far_end_init(struct error *err);

/* With no slash at its end. */
const char *far_end_url(void);

/* Gives a connection that is open: one that was kept, or a new one. */
int far_end_take(struct http_link *link, struct error *err);
/* Keeps it for a later request, if it can take one. */
void far_end_keep(struct http_link *link);

/* Makes a request the server's: sets its Host, and the key. */
int far_end_address(struct http_head *request, struct error *err);
/* The error for a request to which no answer came. */
int far_end_was_silent(struct error *err);
/* For the answer to one of the API's own routes. Fails if it is not Cloche's, or refuses the key.
 */
int far_end_check_answer(const struct http_head *response, struct error *err);
