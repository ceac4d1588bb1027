/* One entry of an allowlist: which hosts, on which ports, and optionally for which HTTP requests.
 */
#pragma once

#include "policy/target.h"

#define RULE_MAX_PORTS 16
#define RULE_MAX_ITEMS 32 /* methods, and paths */

enum rule_kind {
    RULE_NAME,
    RULE_SUBDOMAINS, /* of `host`, at any depth; of every name if that is empty */
    RULE_RANGE,
};

struct port_range {
    uint16_t first, last;
};

/* Its strings belong to whoever made it. */
struct rule {
    const char *text; /* as written */
    enum rule_kind kind;
    struct host host;
    struct range range;
    struct port_range ports[RULE_MAX_PORTS];
    size_t port_count; /* 0 means 80 and 443 */
    bool plain_scheme; /* it was written as http://... */
    const char *methods[RULE_MAX_ITEMS];
    size_t method_count; /* 0 means any */
    const char *paths[RULE_MAX_ITEMS];
    size_t path_count; /* 0 means any */
    bool is_exact;     /* its paths are whole, and not prefixes */
    bool asks;         /* each request waits for an approval */
};

struct http_request_line {
    const char *method;
    const char *path; /* with its query, as sent */
};

/* NAME, *.NAME, *, ADDRESS or CIDR, then optionally :PORT, :FIRST-LAST or :*; or a pasted URL. */
int rule_parse(struct rule *rule, const char *text, struct error *err);
int rule_add_ports(struct rule *rule, const char *text, struct error *err);
int rule_add_method(struct rule *rule, const char *text, struct error *err);
int rule_add_path(struct rule *rule, const char *text, struct error *err);

bool rule_matches_host(const struct rule *rule, const struct host *host);
bool rule_matches_port(const struct rule *rule, uint16_t port);
bool rule_restricts_requests(const struct rule *rule);
bool rule_matches_method(const struct rule *rule, const char *method);
bool rule_matches_path(const struct rule *rule, const char *path);
bool rule_matches_request(const struct rule *rule, const struct http_request_line *request);

/* Whether every server would take this path to mean the same. A prefix says nothing of others. */
bool path_is_plain(const char *path);
