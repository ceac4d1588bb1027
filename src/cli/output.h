/* Where a run's output goes: through to our own streams, or into memory for --json. */
#pragma once

#include "run/run.h"

struct output {
    bool capture;
    /* All that was captured; or, for a terminal, the start of a character that is not yet whole. */
    struct buffer kept[LANE_COUNT];
};

/* A run_output_fn for a struct output.
 * Bytes pass unchanged, except that a terminal gets no control sequences. */
int output_take(void *context, enum lane lane, const void *data, size_t len, struct error *err);
void output_done(struct output *output);
