/* COPY, ADD and WORKDIR, as wire/unpack.h describes their actions. */
#pragma once

#include "unpack/place.h"

/* `words` are TO, RULES, OWNER and MODE. */
int copy_apply(struct placer *placer, FILE *stream, char *const words[4], struct error *err);
int copy_make_folder(struct placer *placer, const char *path, const char *owner, struct error *err);
