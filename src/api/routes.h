/* One connection to the API, from its first request to its end. Each request goes into a sandbox,
 * or to the control plane: E2B's routes, and ours beneath /cloche/v1. */
#pragma once

/* Each of these takes `fd`. */
void routes_serve_operator(int fd);
void routes_serve_client(int fd);
