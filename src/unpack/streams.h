/* Cloche's own streams of files, as wire/unpack.h describes their actions. */
#pragma once

#include "unpack/place.h"

int streams_apply_layer(const struct placer *placer, FILE *stream, struct error *err);
/* `words` are TO, KIND, OWNER and MODE. */
int streams_copy(struct placer *placer, FILE *stream, char *const words[4], struct error *err);
