/* The routes beneath /cloche/v1/approvals. */
#pragma once

#include "api/api.h"

int approvers_list(struct client *client, struct error *err);
int approvers_approve(struct client *client, struct error *err);
int approvers_deny(struct client *client, struct error *err);
