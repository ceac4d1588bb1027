/* The routes that learn a policy from a log. */
#pragma once

#include "api/api.h"

int learnt_policy_of_task(struct client *client, struct error *err);
int learnt_policy_of_sandbox(struct client *client, struct error *err);
