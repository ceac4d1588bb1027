/* What cloche-api may ask of its monitor. api_grant.c has the one table of those requests. */
#pragma once

#include "server/api_bounds.h"

/* Returns the API's end of the link. The monitor holds `lock_fd` for as long as it works. */
int api_grant_start_monitor(const struct home *home, const struct api_bounds *bounds, int lock_fd,
                            pid_t *ret_pid, struct error *err);
