/* Reads a log line by line while others add to it. It takes no lock, so a reader that stalls holds
 * up no writer, and it parses only the start of each line. */
#pragma once

#include "audit/log.h"

struct log_line {
    const char *text; /* until the next read */
    size_t len;       /* with its line break */
    uint64_t seq;
    char event[24];
    char time[32];
    char sandbox[LOG_ID_BYTES]; /* may be empty */
};

/* Set the first three members, and leave the rest zero. */
struct log_reader {
    int fd;              /* stays the caller's */
    uint64_t offset;     /* of the next line */
    const char *sandbox; /* to get only that one's entries; or NULL */
    bool has_ended;      /* the latest "lifecycle" entry so far has a cause */
    struct buffer held;
    size_t used; /* of `held` */
};

#define AUTO_LOG_READER AUTO(log_reader_done) struct log_reader

/* Returns 1 with a line, or 0 if there is no further whole line yet. */
int log_reader_next(struct log_reader *reader, struct log_line *line, struct error *err);
void log_reader_done(struct log_reader *reader);

/* NULL if it is damaged. */
json_t *log_line_parse(const struct log_line *line);
/* The same for a log's first entry. */
json_t *log_read_first(const struct log *log);
