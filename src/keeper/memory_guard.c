#include "keeper/memory_guard.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory_use.h"
#include "base/units.h"
#include "wire/protocol.h"

/* gVisor can fill 1 GiB in one step that no signal interrupts, as for MAP_POPULATE. */
#define HEADROOM_BYTES (GIB + 256 * MIB)
#define FASTEST_BYTES_PER_MS (2 * MIB) /* that one CPU fills */
#define SHORTEST_WAIT_MS 10
#define SHORTEST_IDLE_WAIT_MS 100
#define LONGEST_WAIT_MS 500
#define NOISE_BYTES (4 * MIB)
/* A killed process's memory comes back over some time. No more are killed while it does. */
#define SETTLING_MS 2000
#define GIVE_UP_MS 60000

/* Encoding the runtime's state takes several times the state's own size. */
#define SAVE_BYTES (256 * MIB)
#define SAVE_FACTOR 4

static uint64_t beyond(uint64_t bytes, uint64_t limit)
{
    return bytes - MIN(bytes, limit);
}

static struct memory_use measure(const struct memory_guard *guard)
{
    return memory_use_read(guard->cgroup->fds[CGROUP_MEMORY]);
}

/* All the guest's memory is in a shared mapping, and none of the runtime's is. */
static uint64_t own_bytes(struct memory_use use)
{
    return use.held_bytes - use.shared_bytes;
}

uint64_t memory_guard_host_limit(const struct memory_guard *guard)
{
    uint64_t above = guard->runtime_bytes ? guard->runtime_bytes + HEADROOM_BYTES : 0;

    return guard->limit_bytes + above + guard->lent_bytes;
}

bool memory_guard_is_over(const struct memory_guard *guard)
{
    return guard->runtime_bytes && measure(guard).shared_bytes > guard->limit_bytes;
}

/* A runtime that outgrows its allowance takes the rest from the guest's. */
static uint64_t excess_bytes(const struct memory_guard *guard, struct memory_use use)
{
    uint64_t allowed =
        guard->runtime_bytes + guard->lent_bytes + beyond(guard->limit_bytes, use.shared_bytes);

    return MAX(beyond(use.shared_bytes, guard->limit_bytes),
               beyond(own_bytes(use), MAX(allowed, guard->tolerated_bytes)));
}

/* So that it could not have gone far past its limit meanwhile. */
static uint64_t wait_ms(const struct memory_guard *guard, struct memory_use use)
{
    uint64_t room = beyond(guard->limit_bytes, use.shared_bytes);
    bool is_idle = use.held_bytes == guard->last_bytes;

    return MIN(MAX(room / (FASTEST_BYTES_PER_MS * guard->cpus),
                   is_idle ? SHORTEST_IDLE_WAIT_MS : SHORTEST_WAIT_MS),
               LONGEST_WAIT_MS);
}

static void take_back_loan(struct memory_guard *guard, struct memory_use use)
{
    uint64_t lent_bytes = guard->lent_bytes;

    if (!lent_bytes ||
        use.held_bytes + guard->limit_bytes / 8 > guard->limit_bytes + guard->runtime_bytes)
        return;
    guard->lent_bytes = 0;
    if (cgroup_limit_memory(guard->cgroup, memory_guard_host_limit(guard)) < 0)
        guard->lent_bytes = lent_bytes;
}

static int ask(struct memory_guard *guard, struct memory_use use, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u64(&body, excess_bytes(guard, use));
    buffer_put_u32(&body, guard->has_asked);
    guard->has_asked = guard->awaits_answer = true;
    return relay_link_tell(guard->link, MSG_SHED, 0, &body, err);
}

static int on_excess(struct memory_guard *guard, struct memory_use use, struct error *err)
{
    uint64_t now = clock_ms();

    guard->over_since_ms = guard->over_since_ms ?: now;
    if (now - guard->over_since_ms > GIVE_UP_MS)
        return err_set(err, -ENOMEM, "the sandbox stayed above its memory limit of %s",
                       format_size(guard->limit_bytes).text);
    if (use.held_bytes + NOISE_BYTES < guard->lowest_bytes) {
        guard->lowest_bytes = use.held_bytes;
        guard->lowest_at_ms = now;
    }
    bool is_settling = guard->has_asked && now - guard->lowest_at_ms < SETTLING_MS &&
                       use.held_bytes < guard->lowest_bytes + 4 * NOISE_BYTES;
    return guard->awaits_answer || is_settling ? 0 : ask(guard, use, err);
}

int memory_guard_advance(struct memory_guard *guard, uint64_t *ret_next_ms, struct error *err)
{
    bool has_work = guard->runtime_bytes || guard->lent_bytes;
    int r = 0;

    if (has_work && clock_ms() >= guard->next_ms) {
        struct memory_use use = measure(guard);
        if (guard->runtime_bytes && excess_bytes(guard, use) > 0) {
            r = on_excess(guard, use, err);
            guard->next_ms = clock_ms() + SHORTEST_WAIT_MS;
        } else {
            guard->over_since_ms = 0;
            guard->has_asked = false;
            take_back_loan(guard, use);
            guard->next_ms = clock_ms() + wait_ms(guard, use);
        }
        guard->last_bytes = use.held_bytes;
    }
    *ret_next_ms = has_work ? guard->next_ms : NO_DEADLINE;
    return r;
}

int memory_guard_on_answer(struct memory_guard *guard, struct cursor *body, struct error *err)
{
    uint32_t killed = cursor_u32(body);

    if (!guard->awaits_answer || !cursor_finished(body))
        return err_set(err, -EPROTO, "message %u came out of turn", MSG_SHED_DONE);
    struct memory_use use = measure(guard);
    guard->awaits_answer = false;
    guard->kills += killed > 0;
    guard->lowest_bytes = use.held_bytes;
    guard->lowest_at_ms = clock_ms();
    /* The runtime returns its memory only after minutes, and its files' never. Only growth counts.
     */
    if (killed > 0)
        guard->tolerated_bytes = own_bytes(use) + 8 * NOISE_BYTES;
    return 0;
}

int memory_guard_lend(struct memory_guard *guard, struct error *err)
{
    if (!guard->limit_bytes)
        return 0;
    /* Not of what it still has from an earlier save, which it will use again. */
    uint64_t state_bytes =
        MIN(own_bytes(measure(guard)), guard->limit_bytes + guard->runtime_bytes);
    uint64_t needed = SAVE_BYTES + SAVE_FACTOR * state_bytes;
    uint64_t available = memory_available();

    /* A host that ran out would kill the sandbox. */
    if (available < beyond(needed, guard->lent_bytes))
        return err_set(
            err, -ENOMEM, "the host is short of memory: saving may take %s, and it has %s",
            format_size(needed / MIB * MIB).text, format_size(available / MIB * MIB).text);
    guard->lent_bytes = MAX(guard->lent_bytes, needed);
    guard->over_since_ms = 0;
    if (cgroup_limit_memory(guard->cgroup, memory_guard_host_limit(guard)) < 0)
        return err_sys(err, "make room for saving");
    return 0;
}
