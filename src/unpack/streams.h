/* Cloche's own streams of files, as wire/unpack.h describes their actions. */
#pragma once

#include "unpack/place.h"
#include "wire/layer.h"

/* Describes the record that has just been read. Its contents come from `reader`. */
struct entry streams_entry(struct layer_reader *reader);

int streams_apply_layer(const struct placer *placer, FILE *stream, struct error *err);
