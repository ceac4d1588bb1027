/* What a tool returns to the model. A flood keeps its start and its end, and says what is missing.
 *
 * The official TypeScript client drops its connection at a message of 10 MiB. So whatever `limit`
 * is, a result stays well below that as it is sent, with JSON's escapes and base64.
 */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#define IMAGE_MAX_BYTES (3 * MIB)
#define ATTACHED_MAX_BYTES (6 * MIB) /* all of a reply's images and files together */

struct reply {
    size_t limit;
    struct buffer start, end;
    uint64_t total;
    struct buffer notes; /* ours, which follow the output and are cut only if they are a flood */
    json_t *attached;    /* images and files */
    size_t attached_bytes;
    bool is_error;
};

void reply_done(struct reply *reply);

void reply_add(struct reply *reply, const void *data, size_t len);
/* On lines of its own. */
void reply_add_lines(struct reply *reply, const char *text);
/* One that is too large, or one too many, becomes a note. */
void reply_add_image(struct reply *reply, const char *type, const void *data, size_t len);
/* As an embedded resource, of at most ATTACHED_MAX_BYTES. */
void reply_add_file(struct reply *reply, const char *uri, const char *type,
                    const struct buffer *bytes);

/* How much of the start of `data` an empty reply can take with nothing cut. If that is not all of
 * it, it ends between two characters. */
size_t reply_room_for(const struct reply *reply, const void *data, size_t len);

/* A CallToolResult. */
json_t *reply_finish(struct reply *reply);
/* One that holds only an error. */
json_t *reply_refusal(const char *format, ...) PRINTF_LIKE(1, 2);
