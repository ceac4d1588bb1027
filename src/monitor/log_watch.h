/* A monitor's handler that tells its client of each change to a log (audit/log_feed.h). */
#pragma once

#include "monitor/monitor.h"

/* For a worker. It returns when the client closes the answer's socket, or shuts down its side. */
int on_log_watch(struct monitor_call *call, struct error *err);
