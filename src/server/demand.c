#include "server/demand.h"

#include "base/clock.h"
#include "base/units.h"
#include "wire/control.h"

#define RANGE_MARK ".."
#define ROOM_CHECK_MS 1000

int demand_parse(const char *text, struct demand *ret_demand, struct error *err)
{
    const char *mark = strstr(text, RANGE_MARK);
    AUTO_FREE char *first = strndup(text, mark ? (size_t)(mark - text) : SIZE_MAX);
    uint64_t floor = 0, ceiling = 0;

    if (!first)
        return err_set(err, -ENOMEM, "out of memory");
    int r = parse_count(first, &floor, err);
    if (r == 0)
        r = parse_count(mark ? mark + strlen(RANGE_MARK) : first, &ceiling, err);
    if (r < 0)
        return err_set(err, r, "'%s' is no size; write a number like 4, or a range like 2..16",
                       text);
    if (floor > ceiling)
        return err_set(err, -EINVAL, "write the smaller number of '%s' first", text);
    if (ceiling > POOL_MAX_SIZE)
        return err_set(err, -ERANGE, "a pool holds at most %d sandboxes", POOL_MAX_SIZE);
    *ret_demand = (struct demand){.floor = (unsigned)floor,
                                  .ceiling = (unsigned)ceiling,
                                  .size = (unsigned)floor,
                                  .rehearsed = 1};
    return 0;
}

void demand_note_request(struct demand *demand, unsigned ready)
{
    if (ready > 0) {
        demand->fewest_ready = MIN(demand->fewest_ready, ready - 1);
        return;
    }
    demand->size = MIN(demand->size + 1, demand->ceiling);
    demand->fewest_ready = 0;
}

void demand_note_run(struct demand *demand, bool found_rehearsed, unsigned most, uint64_t now_ms)
{
    if (now_ms - demand->last_run_ms >= DEMAND_PERIOD_MS)
        demand->rehearsed = 1;
    else if (!found_rehearsed)
        demand->rehearsed = MIN(demand->rehearsed + 1, most);
    demand->last_run_ms = now_ms;
}

uint64_t demand_review(struct demand *demand, bool has_room, uint64_t now_ms)
{
    if (!has_room)
        demand->size = demand->floor;
    if (now_ms >= demand->review_at_ms) {
        demand->size -= MIN(howmany(demand->fewest_ready, 2), demand->size - demand->floor);
        demand->fewest_ready = demand->size;
        demand->review_at_ms = now_ms + DEMAND_PERIOD_MS;
    }
    if (demand->size == demand->floor)
        return NO_DEADLINE;
    return MIN(demand->review_at_ms, now_ms + ROOM_CHECK_MS);
}
