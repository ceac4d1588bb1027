/* The part of a grant that is about the orchestrator's own tools. docs/tasks.md describes the JSON.
 */
#pragma once

#include "base/error.h"
#include "policy/origin.h"

#include <jansson.h>

/* Each is stricter than the one before. */
enum verdict {
    VERDICT_ALLOW,
    VERDICT_ASK,
    VERDICT_DENY,
};

/* Each is better than the one before. */
enum origin {
    ORIGIN_NOWHERE,
    ORIGIN_UNTRUSTED,
    ORIGIN_TRUSTED,
    ORIGIN_GRANT,
    ORIGIN_PROMPT,
};

extern const char *const verdict_names[], *const origin_names[];

/* The others take only what this has passed. */
int tools_check(const json_t *tools, struct error *err);

/* `rule` is a member of a tool's "sensitive". */
enum value_kind tools_kind(const json_t *rule);
bool tools_grant_value(const json_t *rule, const char *value);

/* On one sensitive value, in a task that has taken in `labels`. The reason follows the argument's
 * name. */
enum verdict tools_judge_value(const json_t *tool, enum value_kind kind, enum origin origin,
                               unsigned labels, const char **ret_reason);
/* On the call itself. */
enum verdict tools_judge_call(const json_t *tool, bool has_values, unsigned labels,
                              const char **ret_reason);
