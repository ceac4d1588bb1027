/* Serves ENVD_OUTCOMES_ROUTE; see wire/envd_outcomes.h. */
#pragma once

#include "guest/envd/call.h"

int outcomes_await(struct call *call, struct error *err);
