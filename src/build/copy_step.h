/* COPY and WORKDIR, which change an image's files without a sandbox. */
#pragma once

#include "build/progress.h"

int copy_step(struct progress *progress, const json_t *words, struct error *err);
int workdir_step(struct progress *progress, const json_t *words, struct error *err);
