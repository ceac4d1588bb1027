/* One request to envd: who it is for, and how its answer or its error is framed. */
#pragma once

#include "base/json.h"
#include "base/users.h"
#include "guest/guest.h"
#include "http/frames.h"

enum call_style {
    CALL_PLAIN,  /* the handler reads the body, and answers unless it leaves a `response` */
    CALL_UNARY,  /* Connect, one message each way */
    CALL_STREAM, /* Connect, in frames */
};

struct call {
    const struct guest *guest;
    struct http_link *link;
    struct user user;
    json_t *request; /* of a stream, its first message */
    json_t *response;
    struct buffer pending; /* of later messages */
    uint64_t deadline_ms;
};

/* The errno of a failure picks the status that the client gets. */
typedef int (*call_fn)(struct call *call, struct error *err);

void call_serve(const struct guest *guest, struct http_link *link, enum call_style style,
                call_fn handle);

/* Sends a stream's next message, and releases it. Returns whether the client is still there. */
bool call_emit(struct call *call, json_t *message);
/* The same for a frame that the caller has made. */
bool call_emit_frame(struct call *call, const struct buffer *frame);
/* Sends each message of an array. */
void call_emit_all(struct call *call, const json_t *messages);

/* For a stream. Returns 1 when `fd` is ready, 0 when a keep-alive is due, -ETIMEDOUT at the
 * client's deadline and -ECANCELED if it has gone. */
int call_await(struct call *call, int fd, struct error *err);

/* Makes a path whole and plain. It starts in the user's home. */
int call_path(const struct call *call, const char *text, char path[PATH_MAX], struct error *err);
