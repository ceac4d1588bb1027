/* The requests about sandboxes' own logs. A client whose spec is fixed reaches only the logs whose
 * ids it has drawn. */
#pragma once

#include "audit/sandbox_log.h"
#include "monitor/monitor.h"

/* A task's or a sandbox's, if the client may have it. Only the second sets `ret_info`, which may be
 * NULL. */
int monitor_open_log(const struct monitor_grant *grant, const char *id, struct log *log,
                     struct sandbox_log_info *ret_info, struct error *err);
/* For a grant's `finish`: ends the logs that its client has left live. */
void monitor_end_own_logs(const struct monitor_grant *grant);

int on_log_create(struct monitor_call *call, struct error *err);
int on_log_replace(struct monitor_call *call, struct error *err);
int on_log_link(struct monitor_call *call, struct error *err);
int on_log_mark(struct monitor_call *call, struct error *err);
int on_log_list(struct monitor_call *call, struct error *err);
int on_log_sweep(struct monitor_call *call, struct error *err);
