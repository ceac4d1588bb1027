/* The server's own requests to a sandbox's steward. */
#pragma once

#include "api/api.h"

#define AUTO_GUEST(name) AUTO(http_link_done) struct http_link name = {.fd = -1}

/* Begins a request. A PUT's body is then written to the link. */
int guest_ask(struct http_link *link, const json_t *record, const char *method, const char *path,
              struct error *err);
/* Ends the request, and reads the head of the answer, which must be a success. */
int guest_await_answer(struct http_link *link, struct error *err);
