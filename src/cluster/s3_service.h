/* Answers the calls of cluster/s3_protocol.h, each on a thread of its own. */
#pragma once

#include "base/error.h"

/* Returns when both sockets have closed. A call on `owner_fd` may do anything, and one on `api_fd`
 * only what cloche-api needs. */
int s3_service_run(int owner_fd, int api_fd, struct error *err);
