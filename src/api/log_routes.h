/* A sandbox's log and a task's, as their own lines. */
#pragma once

#include "api/api.h"
#include "audit/log_reader.h"

/* Opens the log of the sandbox in the request's path, if the client may see it. `reader` then gives
 * that sandbox's entries. */
int log_routes_open(const struct client *client, struct log *log, struct log_reader *reader,
                    struct error *err);

int log_routes_send_sandbox(struct client *client, struct error *err);
int log_routes_send_task(struct client *client, struct error *err);
