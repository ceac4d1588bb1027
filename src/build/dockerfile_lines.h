/* A Dockerfile's lines: directives, comments, continued lines and here-documents. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define DOCKERFILE_MAX_FAULTS 200

struct lines {
    const char *next;
    unsigned number; /* of the last line that was read */
    unsigned first;  /* where the present instruction began */
    char escape;
    json_t *faults; /* as build/dockerfile.h has them */
};

/* Reads the directives. */
void lines_begin(struct lines *lines, const char *text, json_t *faults);
/* Replaces `instruction` with the next one, on one line and with no blank at either end. */
bool lines_next(struct lines *lines, struct buffer *instruction);

/* Reads the here-document of each marker in `arguments`, and appends to `documents`:
 *
 *     name, expands      from the marker, whose bounds in `arguments` are `start` and `end`
 *     text               without its leading tabs, if the marker says so
 *     raw                as it is in the file, with its last line
 */
void lines_take_documents(struct lines *lines, const char *arguments, json_t *documents);

/* Notes a fault on the line `first`. */
void lines_fault(const struct lines *lines, const char *format, ...) PRINTF_LIKE(2, 3);
