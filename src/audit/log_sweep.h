/* Removes the logs of ended sandboxes, by age and by their total size. */
#pragma once

#include "audit/sandbox_log.h"

#define LOG_BOUNDS_FILE "log-bounds-v1" /* so that the server's choice holds while it is away */

struct log_bounds {
    uint64_t age_ms; /* since a log's last entry */
    uint64_t total_bytes;
};

#define LOG_BOUNDS_DEFAULT ((struct log_bounds){UINT64_C(30) * 24 * 3600 * 1000, 2 * GIB})

int log_bounds_save(const struct home *home, const struct log_bounds *bounds, struct error *err);

/* Above the total, the owner whose logs take the most loses its oldest. This also ends the logs of
 * MCP sandboxes and runs whose client has died. It works through a monitor. */
int log_sweep(const struct home *home, struct error *err);
/* Ends, as crashed, the live logs whose ids begin so. Their client has gone. */
void log_sweep_end_all(const struct home *home, const char *prefix);

typedef int (*log_remove_fn)(const struct sandbox_log_info *info, void *context, struct error *err);
/* The same rules, for logs that are kept elsewhere. It reorders the list. */
int log_sweep_list(struct sandbox_log_list *list, const struct log_bounds *bounds,
                   log_remove_fn remove_log, void *context, struct error *err);
