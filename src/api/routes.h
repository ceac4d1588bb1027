/* The control plane: E2B's routes, and ours beneath /cloche/v1. */
#pragma once

#include "api/api.h"

/* Authenticates the request, reads its body and calls its handler. */
int control_serve(struct client *client, struct error *err);
