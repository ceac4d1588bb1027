/* Where each request goes. The nodes check keys and tokens, so a gateway holds none. */
#pragma once

void route_init(const char *domain);
/* Serves one connection, and takes `fd`. */
void route_serve(int fd);
