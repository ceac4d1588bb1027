/* Reaching an allowed target: one lookup, each address vetted, and only those dialled. */
#pragma once

#include "egress/connection.h"

/* A denial opens no socket. Otherwise `server.fd` is connected, or -1 if nothing answered. */
struct decision dial(struct connection *connection);
