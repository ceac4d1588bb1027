/* What goes into a sandbox is labelled before it arrives, and logged with what comes of it. */
#pragma once

#include "api/api.h"

struct passage {
    const struct record *record;
    uint16_t port;
    bool is_signed;
    bool has_token; /* the sandbox's access token. Nobody else is believed about labels */
    bool has_traffic_token;
};

/* Passes the client's request on to its `guest`. -ESRCH if there was no response. */
int log_requests_forward(struct client *client, const struct passage *passage, struct error *err);
