/* Bounds what the snapshots of all images take together.
 *
 * A folder of links lists the large ones, so the work does not grow with the number of templates.
 * The small ones are bounded for each image, by template/snapshot.h. A failure here only leaves a
 * snapshot in place, and is not reported.
 */
#pragma once

#include "template/snapshot.h"

/* Refuses a budget in the environment that is no size. */
int snapshot_budget_check(struct error *err);
/* Lists one that has just been made, and removes the least recently used until the rest fit. */
void snapshot_budget_add(const struct home *home, const struct image *image,
                         const struct snapshot *snapshot);
/* For an image that only its build has started. Of such snapshots only the latest few stay. */
void snapshot_budget_demote(const struct home *home, const struct image *image);
