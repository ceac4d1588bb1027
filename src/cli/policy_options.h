/* The network options that `run` and `policy check` share, and policy files. */
#pragma once

#include "cli/args.h"
#include "policy/file.h"

enum policy_option {
    OPT_ALLOW,
    OPT_ASK,
    OPT_RESOLVE,
    OPT_SECRET,
    OPT_TRUSTED_HOST,
    OPT_PRIVATE_HOST,
    OPT_CLEARED_HOST,
    OPT_APPROVAL_TIMEOUT,
    OPT_MAX_CONNECTIONS,
    OPT_MAX_TRANSFER,
    OPT_ASK_UNLISTED,
    OPT_POLICY,
    POLICY_OPTION_COUNT,
};

/* The start of a command's table. */
#define POLICY_OPTION_SPECS                                                                        \
    [OPT_ALLOW] = {"--allow", "HOST[:PORT]",                                                       \
                   "A name, *.name, address or CIDR; ports 80 and 443 by default"},                \
    [OPT_ASK] = {"--ask", "HOST[:PORT]", "Allow each request there only once it is approved"},     \
    [OPT_RESOLVE] = {"--resolve", "NAME=ADDR", "Pin a name; this opens a private address for it"}, \
    [OPT_SECRET] = {"--secret", "VAR@HOST",                                                        \
                    "Send the host's $VAR there; the sandbox gets a placeholder"},                 \
    [OPT_TRUSTED_HOST] = {"--trusted-host", "HOST", "Its responses are trusted; no other's are"},  \
    [OPT_PRIVATE_HOST] = {"--private-host", "HOST", "Its responses are private"},                  \
    [OPT_CLEARED_HOST] = {"--cleared-host", "HOST",                                                \
                          "It stays open once there is both private and untrusted data"},          \
    [OPT_APPROVAL_TIMEOUT] = {"--approval-timeout", "TIME",                                        \
                              "For asking, and then for using the answer (default 10m)"},          \
    [OPT_MAX_CONNECTIONS] = {"--max-connections", "N", "Connections open at once (default 128)"},  \
    [OPT_MAX_TRANSFER] = {"--max-transfer", "SIZE",                                                \
                          "Bytes sent and received together (default 16G)"},                       \
    [OPT_ASK_UNLISTED] = {"--ask-unlisted", NULL,                                                  \
                          "Hold a connection that no rule allows until a person decides"},         \
    [OPT_POLICY] = {"--policy", "FILE",                                                            \
                    "Options as JSON; those given here add to it or replace it"}

struct policy_options {
    json_t *flags; /* as a policy's keys */
    struct policy_file file;
};

/* Takes one of a file's other keys. -ENOKEY if it is unknown. */
typedef int (*setting_fn)(void *context, const char *key, const json_t *value, struct error *err);

void policy_options_done(struct policy_options *options);

/* Reads a file at once, but looks into it only in policy_options_finish(). */
int policy_options_add(struct policy_options *options, enum policy_option option, const char *value,
                       struct error *err);

/* Joins the file and the flags. `on_setting` may be NULL, if a file can hold only network keys. */
int policy_options_finish(const struct policy_options *options, setting_fn on_setting,
                          void *context, struct policy *ret_policy, struct error *err);

/* Reads a server's ceiling. Its secrets are no limit, but the defaults of long-lived sandboxes. */
int policy_options_load_ceiling(const char *path, struct policy *ret_ceiling, struct error *err);
