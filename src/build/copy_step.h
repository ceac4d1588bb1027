/* COPY, ADD and WORKDIR, which change an image's files without running anything in it. */
#pragma once

#include "build/progress.h"

/* Also for ADD. */
int copy_step(struct progress *progress, const json_t *words, struct error *err);
int workdir_step(struct progress *progress, const json_t *words, struct error *err);
