/* From the body with which an E2B SDK starts a build, to a plan as build/job.h describes. */
#pragma once

#include "api/api.h"

/* Adds the steps, the warm-up and the logins. Nothing in the body can name a file of the host. */
int build_plan_read(const struct client *client, json_t *plan, struct error *err);
