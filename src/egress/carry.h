/* The life of one connection: decide, dial, see what it speaks, and carry it or refuse it. */
#pragma once

#include "egress/connection.h"

/* Blocks until the connection is over. Gives the keeper its verdict on the way. */
void carry(struct connection *connection);
