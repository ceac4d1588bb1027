/* The files in a request's body: a bare one or a multipart form, perhaps under gzip. */
#pragma once

#include "base/error.h"
#include "http/link.h"

#include <limits.h>
#include <zlib.h>

struct upload {
    struct http_link *link;
    struct http_link *copy; /* gets the body as it is read, or NULL */
    bool begun;
    bool compressed, whole; /* the gzip stream has reached its end */
    z_stream inflater;
    struct buffer inflated;
    char delimiter[128];   /* empty for a bare file */
    struct buffer pending; /* of a form */
    size_t handed_out;     /* of `pending` */
};

int upload_init(struct upload *upload, struct http_link *link, struct error *err);
void upload_done(struct upload *upload);

/* Returns 1 with the next file's name, which is empty for a bare one, or 0 if there are no more. */
int upload_next(struct upload *upload, char name[PATH_MAX], struct error *err);
/* Returns 1 with more of that file, or 0 at its end. */
int upload_read(struct upload *upload, struct cursor *ret_part, struct error *err);
