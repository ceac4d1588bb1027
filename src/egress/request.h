/* Whether one HTTP request may go to its connection's target. */
#pragma once

#include "http/head.h"
#include "policy/decide.h"

/* Also leaves the request with a plain path, and without what only a proxy should see. With
 * `by_request`, the grant's methods and paths apply. */
struct decision request_vet(struct http_head *request, const struct grant *grant,
                            const struct target *target, bool by_request);
