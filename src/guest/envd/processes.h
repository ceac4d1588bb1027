/* E2B's process.Process service. */
#pragma once

#include "guest/envd/call.h"

int processes_start(struct call *call, struct error *err);
int processes_connect(struct call *call, struct error *err);
int processes_send_input(struct call *call, struct error *err);
int processes_send_raw_input(struct call *call, struct error *err);
int processes_stream_input(struct call *call, struct error *err);
int processes_close_stdin(struct call *call, struct error *err);
int processes_signal(struct call *call, struct error *err);
int processes_resize(struct call *call, struct error *err);
int processes_list(struct call *call, struct error *err);
