/* What a tool returns to the model. A flood keeps its start and its end, and says what is missing.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define IMAGE_MAX_BYTES (3 * MIB)

struct reply {
    size_t limit;
    struct buffer start, end;
    uint64_t total;
    struct buffer notes; /* ours, which follow the output and are never cut */
    json_t *images;
    bool is_error;
};

void reply_done(struct reply *reply);

void reply_add(struct reply *reply, const void *data, size_t len);
/* On lines of its own. */
void reply_add_lines(struct reply *reply, const char *text);
/* One that is too large, or one too many, becomes a note. */
void reply_add_image(struct reply *reply, const char *type, const void *data, size_t len);

/* A CallToolResult. */
json_t *reply_finish(struct reply *reply);
