/* Finding the nodes among Nomad's services. */
#pragma once

#include "base/error.h"

/* Asks once, and then each second on a thread. While Nomad does not answer, the last list stands.
 * Takes NOMAD_TOKEN and NOMAD_NAMESPACE from the environment. */
int nomad_follow(const char *url, const char *service, struct error *err);
