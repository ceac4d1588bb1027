/* The network options that several commands share, and policy files. */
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
#define POLICY_OPTION_SPECS                                                                       \
    [OPT_ALLOW] = {"--allow", "HOST[:PORT]",                                                      \
                   "Allow connections to HOST, which is a name, *.name, an address or a CIDR "    \
                   "range. The default ports are 80 and 443. Repeatable."},                       \
    [OPT_ASK] = {"--ask", "HOST[:PORT]",                                                          \
                 "Allow HTTP requests to HOST, but hold each request until a person runs "        \
                 "'cloche approve'. Repeatable."},                                                \
    [OPT_RESOLVE] = {"--resolve", "NAME=ADDR",                                                    \
                     "Resolve NAME to ADDR. This lets an allowed name lead to a private "         \
                     "address. Repeatable."},                                                     \
    [OPT_SECRET] = {"--secret", "VAR@HOST",                                                       \
                    "Keep the value of your variable VAR out of the sandbox, which gets a "       \
                    "placeholder. Cloche puts the real value into requests to HOST. You must "    \
                    "also allow HOST. Repeatable."},                                              \
    [OPT_TRUSTED_HOST] = {"--trusted-host", "HOST",                                               \
                          "Label responses from HOST as trusted. Other hosts' responses are "     \
                          "untrusted. Repeatable."},                                              \
    [OPT_PRIVATE_HOST] = {"--private-host", "HOST",                                               \
                          "Label responses from HOST as private. Repeatable."},                   \
    [OPT_CLEARED_HOST] = {"--cleared-host", "HOST",                                               \
                          "Keep an allowed HOST reachable when the sandbox holds both "           \
                          "untrusted and private data. Repeatable."},                             \
    [OPT_APPROVAL_TIMEOUT] = {"--approval-timeout", "TIME",                                       \
                              "Wait this long for a person's decision. An approval then stays "   \
                              "usable for as long again. The default is 10m."},                   \
    [OPT_MAX_CONNECTIONS] = {"--max-connections", "N",                                            \
                             "Limit the connections that are open at once. The default is 128."}, \
    [OPT_MAX_TRANSFER] = {"--max-transfer", "SIZE",                                               \
                          "Limit the total bytes sent and received. The default is 16G."},        \
    [OPT_ASK_UNLISTED] = {"--ask-unlisted", NULL,                                                 \
                          "Hold a connection that no rule allows until a person approves or "     \
                          "denies it. By default such a connection is refused."},                 \
    [OPT_POLICY] = {"--policy", "FILE",                                                           \
                    "Read settings from a JSON policy file. Options on the command line add to "  \
                    "the file's lists and replace its single values."}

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
