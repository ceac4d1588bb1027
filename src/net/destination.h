/* Whether a request is for the control plane, for the console, or for a port of a sandbox. */
#pragma once

#include "base/error.h"
#include "http/link.h"

#define ACCESS_TOKEN_HEADER "X-Access-Token"
#define NO_ACCESS "the sandbox's access token, or the URL's signature, is missing or wrong"
#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999
#define ID_DIGITS 20
#define TOKEN_DIGITS 48
/* Before the domain, it names the server too, as a certificate with only a wildcard needs. */
#define API_LABEL "api."

/* Any other port is an application's. */
static inline bool port_is_service(uint16_t port)
{
    return port == ENVD_PORT || port == INTERPRETER_PORT;
}

struct destination {
    char id[ID_DIGITS + 1]; /* empty if only a signature or a token tells */
    uint16_t port;          /* 0 for the control plane */
    bool is_signed;         /* it comes by a signed URL, which has yet to be checked */
    bool is_visitor;        /* it is for an application, or comes by a signed URL */
    bool is_console;        /* it is for the control plane, by the console's name */
};

/* Refuses what a web page has no business to send, and sets the link's common headers. `domain` is
 * NULL where no page can reach. */
int destination_read(struct http_link *link, const char *domain, struct destination *destination,
                     struct error *err);
/* For a request that has no id, and whose signature or token fits no sandbox. */
int destination_refuse_unknown(const struct http_head *request, struct error *err);
