/* Changing a running sandbox's network, so that its record never shows a policy that is not in
 * force.
 *
 * The record is marked `is_policy_in_doubt` before the keeper hears of the new policy, and gets
 * that policy only afterwards. So after a failure or a crash in between, the old one can be put
 * back.
 */
#pragma once

#include "state/record.h"

/* `changed` is a copy of the held `record`, with the new policy and rules. */
int network_change_apply(struct record *record, struct record *changed, struct error *err);
/* Puts a held record's own policy back in force, if that is in doubt. */
int network_change_settle(struct record *record, struct error *err);
