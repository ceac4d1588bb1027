/* E2B's template builds. They are known only in memory, and one that is under way ends with the
 * server. */
#pragma once

#include "api/api.h"

int builds_announce(struct client *client, struct error *err);
int builds_start(struct client *client, struct error *err);
int builds_report(struct client *client, struct error *err);
