/* The routes beneath /cloche/v1/tasks and /cloche/v1/approvals. */
#pragma once

#include "api/api.h"

int tasks_create(struct client *client, struct error *err);
int tasks_list(struct client *client, struct error *err);
int tasks_get(struct client *client, struct error *err);
int tasks_remove(struct client *client, struct error *err);

int tasks_note_read(struct client *client, struct error *err);
int tasks_check_call(struct client *client, struct error *err);

int tasks_get_receipt(struct client *client, struct error *err);
/* Of a sandbox's own log, or of its task's. */
int tasks_get_sandbox_receipt(struct client *client, struct error *err);
int tasks_get_public_key(struct client *client, struct error *err);

int tasks_list_approvals(struct client *client, struct error *err);
int tasks_approve(struct client *client, struct error *err);
int tasks_deny(struct client *client, struct error *err);
