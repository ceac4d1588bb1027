/* The answer to a request that no route takes. */
#pragma once

#include "base/error.h"
#include "http/head.h"

/* -ENOSYS for one of E2B's features that Cloche lacks, and -ENOENT for any other. */
int unknown_routes_refuse(const struct http_head *request, struct error *err);
