/* Finding the nodes among Nomad's services. */
#pragma once

#include "base/error.h"

/* Opens the files that it needs, and asks nothing yet. Takes NOMAD_TOKEN, NOMAD_NAMESPACE and
 * NOMAD_CACERT from the environment. The process must have one thread. */
int nomad_prepare(const char *url, const char *service, struct error *err);

/* Asks once, and then each second on a thread. While Nomad does not answer, the last list stands.
 */
int nomad_follow(struct error *err);
