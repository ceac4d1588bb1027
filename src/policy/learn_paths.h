/* Fits the paths that were seen into the room that a policy has.
 *
 * The paths form trees of folders. A folder's room is shared out among its members, those that need
 * the least first, so small ones stay exact. A folder that has no room for all its members becomes
 * one prefix.
 */
#pragma once

#include "base/json.h"

struct seen_path {
    const char *text; /* plain, and not ended by a NUL */
    size_t len;
    bool is_prefix; /* it ends in a slash, and what followed is not known or cannot be written */
};

/* The paths of the rules for one target and method. */
struct path_set {
    struct seen_path *paths;
    size_t count;
    size_t rule_bytes; /* of a rule without its paths */

    /* Arrays of strings, which learn_paths_fit() appends to. */
    json_t *exact, *prefixes;
    size_t widened; /* paths that a prefix stands for, for lack of room */
};

/* Beyond its two rules, whose `rule_bytes` the caller counts, a set always takes this much. */
size_t learn_paths_least(const struct path_set *set);
/* Returns how much of `room` is used, which is at least the sum of those; or SIZE_MAX if there is
 * no memory. Sorts the paths. */
size_t learn_paths_fit(struct path_set *sets, size_t count, size_t room);
