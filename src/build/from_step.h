/* FROM: gives a stage its first files and settings. */
#pragma once

#include "build/progress.h"

int from_step(struct progress *progress, const json_t *words, struct error *err);
