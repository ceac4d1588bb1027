/* Handlers that seal for the API. None opens a seal. */
#pragma once

#include "monitor/monitor.h"

int on_seal_value(struct monitor_call *call, struct error *err);
int on_seal_granted(struct monitor_call *call, struct error *err);
int on_seal_own(struct monitor_call *call, struct error *err);
