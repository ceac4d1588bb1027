/* Who may reach a sandbox's ports, and which of them. */
#pragma once

#include "state/record.h"
#include "http/head.h"

#define TRAFFIC_TOKEN_HEADER "E2B-Traffic-Access-Token"

struct traffic_token {
    char text[TOKEN_DIGITS + 1];
};

/* Every sandbox has one, since it is all that the SDKs send for contexts. */
struct traffic_token ports_traffic_token(const json_t *record);
bool ports_have_token(const json_t *record, const struct http_head *request);

/* Whether its ports take only requests with that token. */
bool ports_are_private(const json_t *record);
/* Whether a server that listens only on the sandbox's loopback address is out of reach. */
bool ports_hide_loopback(const json_t *record);
