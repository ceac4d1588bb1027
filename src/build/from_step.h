/* FROM: gives a stage its first files and settings. */
#pragma once

#include "build/progress.h"

int from_step(struct progress *progress, const json_t *words, struct error *err);
/* Gives a stage that has just begun the files and settings of a template or an image. `kind` is as
 * build/job.h has it, or empty. */
int from_source(struct stage *stage, const char *source, const char *kind, struct error *err);
