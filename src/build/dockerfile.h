/* A single-stage Dockerfile, as a list of steps.
 *
 * A step is {"type", "text", "words"}, and for RUN {"argv"} in place of the words. `text` is for
 * people. Words still have their quotes and variables, since those depend on the image so far. COPY
 * may have "chown" and "chmod".
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define DOCKERFILE_MAX_BYTES MIB
#define DOCKERFILE_MAX_STEPS 500

/* Appends to `steps`. An error names the line. */
int dockerfile_parse(const char *text, json_t *steps, struct error *err);

/* Appends the word without its quotes, and with the values of `variables`, an object. */
int dockerfile_expand(const char *word, const json_t *variables, struct buffer *out,
                      struct error *err);
/* A word that expands to `text`; or to that with its variables' values, if it `keeps_variables`. */
json_t *dockerfile_quote(const char *text, bool keeps_variables);
