/* An address of the operator's, to which JSON is posted. Its path and query may be a credential, so
 * no message has them. */
#pragma once

#include "net/http_client.h"

struct receiver {
    const char *option; /* which names it in the server's log */
    struct endpoint server;
    struct http_client client;
    struct http_head request; /* its user may set headers */
    unsigned failures;        /* since it last took a request */
    unsigned wait_s;          /* before the next try, after such a failure */
};

/* `ending` is added to the URL's path, unless that ends with it already. */
int receiver_init(struct receiver *receiver, const char *option, const char *url,
                  const char *ending, struct error *err);

enum delivery {
    DELIVERY_DONE,
    DELIVERY_LATER,   /* it is worth another try, after `wait_s` */
    DELIVERY_REFUSED, /* it is not */
};

/* Tries once, and blocks. Tells the server's log when failures begin and when they end. */
enum delivery receiver_post(struct receiver *receiver, const struct buffer *body);
