/* RUN: works out what is to be run, and hands that to build/run_step.h. */
#pragma once

#include "build/progress.h"

int run_order_step(struct progress *progress, const json_t *words, struct error *err);
