/* What the sandbox is using, as the guest's own kernel counts it. */
#pragma once

#include "guest/envd/call.h"

int usage_report(struct call *call, struct error *err);
