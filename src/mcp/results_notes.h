/* What the model and standard error are to be told of a sandbox's results. Each thing is
 * told once. Any thread may use these. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"
#include "run/artifacts.h"

#include <pthread.h>

struct results_notes {
    pthread_mutex_t lock;
    json_t *told;
    struct buffer pending;
};

void results_notes_init(struct results_notes *notes);
void results_notes_done(struct results_notes *notes);

void results_notes_withheld(struct results_notes *notes, const struct artifacts *results);
/* One line for the model. */
void results_notes_add(struct results_notes *notes, const char *format, ...) PRINTF_LIKE(2, 3);

/* Moves what is pending to a reply's text. */
void results_notes_take(struct results_notes *notes, struct buffer *text);
