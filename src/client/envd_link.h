/* The host's own HTTP requests to the services in a session. */
#pragma once

#include "base/paths.h"
#include "http/frames.h"
#include "wire/protocol.h"

#define AUTO_GUEST(name) AUTO(http_link_done) struct http_link name = {.fd = -1}

struct guest_request {
    enum service service;
    const char *method, *target;
    const char *headers; /* whole lines, or NULL */
};

/* Begins a request. Unless it is a GET, its body is then written to the link. */
int guest_ask(struct http_link *link, const struct home *home, const char *session,
              const struct guest_request *request, struct error *err);
/* Ends the request, and reads the head of the answer, which must be a success. */
int guest_await_answer(struct http_link *link, struct error *err);
