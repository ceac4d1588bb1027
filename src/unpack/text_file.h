/* Small files of an image's, such as its lists of accounts, read and written whole. */
#pragma once

#include "base/buffer.h"
#include "unpack/place.h"

/* A file that is not there reads as empty. Text that is there ends with a line break. */
int text_file_read(const char *path, struct buffer *text, struct error *err);
/* A file that is there keeps its owner and mode. A new one is root's, with `mode`. */
int text_file_write(const struct placer *placer, const char *path, mode_t mode,
                    const struct buffer *text, struct error *err);
/* The line that begins with `start`, or NULL. */
const char *text_file_find_line(struct buffer *text, const char *start);
/* Adds the line, unless there is one that begins with `start`. */
int text_file_add_line(const struct placer *placer, const char *path, mode_t mode,
                       const char *start, const char *line, struct error *err);
/* Fills an entry from a struct buffer. */
int text_file_fill(void *text, struct place_file *file, struct error *err);
