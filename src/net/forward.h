/* Carries one request to a guest and its response back. Both are written out afresh, and stream. */
#pragma once

#include "http/link.h"

/* For a request that is logged. */
struct witness {
    /* Takes the client's body to the guest, in place of a plain copy. Returns whether all of it
     * went. */
    bool (*pass_body)(struct witness *witness, struct http_link *client, struct http_link *guest);
    /* Sees each piece of the response's body before the client does. */
    void (*see_response)(struct witness *witness, struct cursor part);
    /* Called if that breaks off, while the link to the guest is still open. */
    void (*see_break)(struct witness *witness);
    bool response_is_whole;
};

/* The request's head has been read. The first sends it, with `body` if that has been read too, and
 * returns false if there was no response. `ret_sent` says whether all of the body went. The second
 * passes the response on, and closes `guest` unless it can take another request. A client that goes
 * away closes it, which is how the guest hears. */
bool forward_request(struct http_link *client, struct http_link *guest, const struct buffer *body,
                     struct witness *witness, bool *ret_sent);
void forward_response(struct http_link *client, struct http_link *guest, struct witness *witness,
                      bool sent);
/* For a witness's `pass_body`: copies what it has not read of the body. */
bool forward_rest(struct http_link *client, struct http_link *guest);
