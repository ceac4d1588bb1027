/* A monitor's handlers for saved sandboxes. */
#pragma once

#include "client/saved.h"
#include "monitor/monitor.h"

/* Reads an image and a folder. Either may fail the cursor. */
struct saved monitor_take_saved(struct monitor_call *call);

int on_saved_hold(struct monitor_call *call, struct error *err);
int on_saved_memory(struct monitor_call *call, struct error *err);
int on_saved_files(struct monitor_call *call, struct error *err);
int on_saved_commit(struct monitor_call *call, struct error *err);
int on_saved_delete(struct monitor_call *call, struct error *err);
int on_saved_sweep(struct monitor_call *call, struct error *err);
int on_runtime_hold(struct monitor_call *call, struct error *err);
