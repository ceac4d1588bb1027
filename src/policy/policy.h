/* What a sandbox may reach, and with which credentials. docs/network.md describes the JSON.
 *
 * A policy travels between processes as that JSON. It names where each secret comes from, and never
 * holds one.
 */
#pragma once

#include "policy/secret.h"

#include <jansson.h>

#define POLICY_MAX_BYTES (48 * KIB) /* as compact JSON */
#define POLICY_MAX_RULES 1024
#define POLICY_MAX_SECRETS 32
#define POLICY_MAX_CONNECTIONS 256
#define POLICY_MAX_APPROVAL_MS (UINT64_C(24) * 3600 * 1000)

struct pin {
    struct host host;
    struct address address;
};

/* Hosts and ports alone, except in `askable`. */
struct host_list {
    struct rule *rules;
    size_t count;
};

struct policy {
    json_t *json; /* every string here points into it */
    struct rule *rules;
    size_t rule_count;
    struct pin *pins;
    size_t pin_count;
    struct secret *secrets;
    size_t secret_count;
    struct host_list trusted, private; /* what their responses are */
    struct host_list cleared;          /* for private data */
    struct host_list askable;          /* what a person may allow, where no rule does */
    uint64_t approval_ms;
    uint64_t max_connections;
    uint64_t max_transfer_bytes;
};

/* Where in the JSON a fault is: keys, and indexes into arrays. */
struct json_place {
    struct {
        const char *key; /* or NULL */
        size_t index;
    } steps[4];
    size_t depth;
};

#define AUTO_POLICY AUTO(policy_done)

/* The keys that policy_parse() reads. Ends with NULL. */
extern const char *const policy_keys[];
bool policy_has_key(const char *key);

/* Reads those keys of `json`, and keeps a reference. Needs policy_done() whatever it returns. */
int policy_parse(struct policy *policy, json_t *json, struct json_place *ret_place,
                 struct error *err);
/* From what policy_dump() gave. "" is the policy that allows nothing. */
int policy_load(struct policy *policy, const char *text, struct error *err);
/* The caller frees the text. */
int policy_dump(const struct policy *policy, char **ret_text, struct error *err);
void policy_done(struct policy *policy);

/* NULL if the name is not pinned. */
const struct pin *policy_find_pin(const struct policy *policy, const struct host *host);
/* To the same address. */
bool policy_has_pin(const struct policy *policy, const struct pin *pin);
/* Whether a request or a connection can wait for an approval. */
bool policy_asks(const struct policy *policy);
