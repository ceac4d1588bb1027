/* What a guest or its runtime wrote to its log before it failed. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Puts the part that tells most into `err`, and returns `code`. */
int last_words_report(struct buffer *log, int code, struct error *err);
