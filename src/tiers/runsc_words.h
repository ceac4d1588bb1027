/* runsc neither saves nor restores a guest that has a file open which the host has taken away. */
#pragma once

#include "tiers/engine.h"

/* An explain_fn. */
int runsc_words_explain(const struct buffer *words, const struct folder *folders, size_t count,
                        struct error *err);
