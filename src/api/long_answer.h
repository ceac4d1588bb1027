/* Sends a JSON object of which some strings are too long for memory. After a failure the rest is
 * dropped, and the client sees the answer break off. */
#pragma once

#include "api/spool.h"
#include "http/link.h"

struct long_answer {
    struct http_link *link;
    struct buffer text; /* not yet sent */
};

/* Needs long_answer_end(). The status is 200. */
struct long_answer long_answer_begin(struct http_link *link);
void long_answer_end(struct long_answer *answer);

/* Adds punctuation, or other JSON that is ready. */
void long_answer_put(struct long_answer *answer, const char *json);
/* Adds an object that has members, without its closing brace. Releases it; NULL is a failure. */
void long_answer_open_object(struct long_answer *answer, json_t *object);

/* Each adds to the open object. The first does as json_set_bytes(). */
void long_answer_add_bytes(struct long_answer *answer, const char *key, const struct spool *spool);
void long_answer_add_base64(struct long_answer *answer, const char *key, const struct spool *spool,
                            struct extent extent);
