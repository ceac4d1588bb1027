/* Shells in a sandbox, over plain HTTP: one request streams a terminal's output, and others type
 * into it. A terminal lasts as long as its stream, and only the key or the session that has opened
 * it can use it. */
#pragma once

#include "api/api.h"

int terminals_open(struct client *client, struct error *err);
int terminals_type(struct client *client, struct error *err);
int terminals_resize(struct client *client, struct error *err);
int terminals_kill(struct client *client, struct error *err);
