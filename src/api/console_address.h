/* Where a person's browser finds the console. */
#pragma once

#include "api/api.h"

struct console_address {
    char origin[sizeof("https://") + sizeof(struct target_text)];
    char notice[1024]; /* what may keep it from working, and the fix; or empty */
    bool needs_tunnel;
};

/* Fails if the server has no TCP port. */
int console_address_find(const struct client *client, struct console_address *ret,
                         struct error *err);
/* Appends an origin at which the client reaches the API itself, and which is not the console's. */
int console_address_put_api(struct buffer *out, const struct client *client, struct error *err);

/* Leads a browser from the API's own address to the console. */
int console_address_redirect(struct client *client, struct error *err);
