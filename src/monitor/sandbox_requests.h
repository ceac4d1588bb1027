/* A monitor's handlers for starting sandboxes and for reaching their keepers. */
#pragma once

#include "monitor/monitor.h"

int on_sandbox_open(struct monitor_call *call, struct error *err);
int on_session_ask(struct monitor_call *call, struct error *err);
int on_session_exists(struct monitor_call *call, struct error *err);
int on_session_end(struct monitor_call *call, struct error *err);
int on_session_list(struct monitor_call *call, struct error *err);
int on_session_list_attached(struct monitor_call *call, struct error *err);
int on_ending_find(struct monitor_call *call, struct error *err);
int on_ending_latest(struct monitor_call *call, struct error *err);
int on_status(struct monitor_call *call, struct error *err);
