/* Reads HTTP/1 messages from hostile bytes, as they come. Refuses any whose length two parsers
 * could disagree on. Trailers are dropped. */
#pragma once

#include "http/head.h"

enum http_kind {
    HTTP_REQUESTS,
    HTTP_RESPONSES,
};

enum http_event {
    HTTP_MORE, /* all the input has been used */
    HTTP_GOT_HEAD,
    HTTP_GOT_BODY,
    HTTP_GOT_END,
    HTTP_MALFORMED, /* and nothing more can be read */
};

struct http_reader {
    struct http_head head; /* from HTTP_GOT_HEAD until the next message begins */
    struct cursor body;    /* after HTTP_GOT_BODY; it points into the input */
    const char *problem;   /* after HTTP_MALFORMED */
    bool answers_head;     /* set it if the next response is to a HEAD request */
    struct http_parsing *parsing;
};

/* Returns false if there is no memory. The reader must then stay where it is. */
bool http_reader_init(struct http_reader *reader, enum http_kind kind);
void http_reader_done(struct http_reader *reader);

/* Takes from `input` up to the next event. What is left of it must be offered again. */
enum http_event http_read(struct http_reader *reader, struct cursor *input);
/* At the end of the input: whether that is also the proper end of a message's body. */
bool http_read_end(struct http_reader *reader);
