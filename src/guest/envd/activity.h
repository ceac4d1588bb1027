/* Whether anything is going on in the guest, for a host that hibernates idle sandboxes. */
#pragma once

#include "guest/envd/call.h"

/* Answers {"is_busy", "cpu_ms"}. The second is what its servers have used in all. */
int activity_report(struct call *call, struct error *err);
