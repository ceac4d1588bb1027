/* How many sandboxes a pool should hold.
 *
 * It grows by one for each request that finds none ready, so the next burst of that size is served
 * in full. It gives up half of what has stood unused throughout a period, so a pause between
 * bursts costs little of that. The caller passes the time in.
 *
 * It also says how many of them should rehearse a run, which makes that quicker but takes memory.
 * One does. A refill can take longer than the gap between runs, so one more does for each run that
 * finds none ready, until a period passes without a run.
 */
#pragma once

#include "base/error.h"

#define DEMAND_PERIOD_MS 30000

struct demand {
    unsigned floor, ceiling;
    unsigned size;
    unsigned fewest_ready; /* in this period */
    uint64_t review_at_ms;
    unsigned rehearsed;
    uint64_t last_run_ms;
};

/* Reads N, or FLOOR..CEILING. The size begins at the floor. */
int demand_parse(const char *text, struct demand *ret_demand, struct error *err);

/* For each request, with the number of sandboxes that it found ready. */
void demand_note_request(struct demand *demand, unsigned ready);

/* For each request that is for a run. `most` bounds how many rehearse. */
void demand_note_run(struct demand *demand, bool found_rehearsed, unsigned most, uint64_t now_ms);

/* Shrinks if that is due, and at once to the floor if the host has no memory to spare. Returns the
 * time by which to come back. */
uint64_t demand_review(struct demand *demand, bool has_room, uint64_t now_ms);
