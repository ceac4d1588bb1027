/* Finding the nodes among Nomad's services.
 *
 * A confined child, cloche-nomad, asks each second and passes the list on. So the process that
 * reads clients' bytes has neither Nomad's token nor any way to a Unix socket.
 */
#pragma once

#include "base/error.h"

/* Returns the socket on which the lists come. The child takes NOMAD_TOKEN, NOMAD_NAMESPACE and
 * NOMAD_CACERT from the environment, and ends with the caller, which must have one thread. */
int nomad_start(const char *url, const char *service, struct error *err);

/* Waits for the next list and gives it to the fleet. Fails if Nomad did not give the first one, or
 * if the child has ended. While Nomad does not answer later, nothing comes, and the last list
 * stands. */
int nomad_take_list(int fd, struct error *err);
