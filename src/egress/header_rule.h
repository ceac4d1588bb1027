/* One header of E2B's `network.rules`, which the proxy sets in HTTPS requests to a host. Its value
 * may refer to stored secrets, as ${e2b.secrets.NAME} or ${e2b.secrets.v2.RANDOM}. */
#pragma once

#include "base/buffer.h"
#include "policy/rule.h"

#define HEADER_RULE_NAME_BYTES 128

/* NAME, *.NAME or an address. It stands for HTTPS on every port, unless it gives one. */
int header_rule_parse_host(struct rule *where, const char *host, struct error *err);

/* Refuses a header that the proxy would not set, or a credential that it could not mask. No error
 * quotes the value. */
int header_rule_check(const char *name, const char *value, struct error *err);

struct secret_reference {
    const char *start, *end; /* of the whole ${...} */
    char name[256];          /* NAME, or v2.RANDOM */
    bool is_randomized;
};

/* Finds the first one in `text`. Go on from its `end` for the next. */
bool header_rule_find_reference(const char *text, struct secret_reference *ret_reference);

/* The part of a header's value that is itself a credential, going by the header's name and leaving
 * out a scheme such as Bearer. NULL if there is none, or if the value refers to a stored secret. */
const char *header_rule_literal_credential(const char *name, const char *value);
