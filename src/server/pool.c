#include "server/pool.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/memory_use.h"
#include "base/text.h"
#include "client/keeper_spawn.h"
#include "tiers/disk_folder.h"
#include "wire/control.h"
#include "wire/node.h"

#include <sys/wait.h>

/* A keeper's own first steps run at full priority. This lets a short task finish before them. */
#define REFILL_DELAY_MS 25
#define REQUESTS_TO_RESHAPE 3
#define RETRY_FIRST_MS UINT64_C(250)
#define RETRY_MAX_DOUBLINGS 7

#define EACH_KEEPER(kept, pools)                   \
    for (__auto_type(kept) = &(pools)->keepers[0]; \
         (kept) < (pools)->keepers + (pools)->keeper_end; (kept)++)

static struct pool *find_pool(struct pools *pools, const struct tier *tier, const char *template)
{
    for (struct pool *pool = pools->pools; pool < pools->pools + pools->pool_count; pool++) {
        if (pool->tier == tier && str_equal(pool->template, template))
            return pool;
    }
    return NULL;
}

int pools_add(struct pools *pools, const struct tier *tier, const char *template,
              const struct demand *demand, struct error *err)
{
    struct runtime runtime;
    AUTO_IMAGE(image);

    if (pools->pool_count == POOLS_MAX)
        return err_set(err, -ERANGE, "a server keeps at most %d pools", POOLS_MAX);
    if (find_pool(pools, tier, template))
        return err_set(err, -EEXIST, "the template '%s' has two pools; give it one", template);
    int r = tier_require(tier, pools->home, &runtime, err);
    if (r == 0)
        r = template_open(pools->home, template, &image, err);
    if (r < 0)
        return r;

    struct pool *pool = &pools->pools[pools->pool_count++];
    *pool = (struct pool){
        .tier = tier, .demand = *demand, .image = image.id, .limits = pools->bounds.usual};
    snprintf(pool->template, sizeof(pool->template), "%s", template);
    return 0;
}

/* Of one pool, or of all if `pool` is NULL. */
static unsigned count_keepers(const struct pools *pools, const struct pool *pool,
                              enum keeper_state state)
{
    unsigned count = 0;

    EACH_KEEPER (kept, pools)
        count += kept->state == state && (!pool || kept->pool == pool);
    return count;
}

/* Only a run gains by the memory that a sandbox can take ahead. */
static enum keeper_need choose_need(const struct pools *pools, const struct pool *pool)
{
    unsigned rehearsed = 0;

    if (!pool)
        return NEED_NOW;
    EACH_KEEPER (kept, pools)
        rehearsed += kept->pool == pool && !kept->is_spare;
    return pool->for_sessions || rehearsed >= pool->demand.rehearsed ? NEED_SPARE : NEED_NEXT;
}

/* Returns the keeper's slot. */
static int start_keeper(struct pools *pools, struct pool *pool, const struct sandbox_spec *spec,
                        struct error *err)
{
    size_t slot = 0;
    pid_t pid;

    while (slot < KEEPERS_MAX && pools->keepers[slot].state != KEEPER_NONE)
        slot++;
    if (slot == KEEPERS_MAX)
        return err_set(err, -EAGAIN,
                       "the server has " AT_CAPACITY " sandboxes, %d; wait for some to end",
                       KEEPERS_MAX);
    enum keeper_need need = choose_need(pools, pool);
    int fd = keeper_spawn(spec, need, pools->ceiling, &pid, err);
    if (fd < 0)
        return fd;
    pools->keepers[slot] = (struct kept){KEEPER_STARTING, pid, fd, pool, need == NEED_SPARE};
    pools->keeper_end = MAX(pools->keeper_end, slot + 1);
    return (int)slot;
}

static void dismiss(struct kept *kept)
{
    close_fd(&kept->control_fd);
    kept->state = KEEPER_LEAVING;
    kept->pool = NULL;
}

static void empty(struct pools *pools, const struct pool *pool)
{
    EACH_KEEPER (kept, pools) {
        if (kept->pool == pool)
            dismiss(kept);
    }
}

static void note_failure(struct pool *pool, const struct error *err)
{
    uint64_t delay = RETRY_FIRST_MS << MIN(pool->failures, RETRY_MAX_DOUBLINGS);

    pool->failures++;
    pool->refill_at_ms = clock_ms() + delay;
    say("pool %s: %s", pool->template, err->text);
}

/* A rebuilt template must not be served from sandboxes of the old one. */
static int follow_template(struct pools *pools, struct pool *pool, struct error *err)
{
    struct digest_hex current;

    int r = template_resolve(pools->home, pool->template, &current, err);
    if (r < 0 || str_equal(current.text, pool->image.text))
        return r;
    pool->image = current;
    empty(pools, pool);
    return 0;
}

static struct sandbox_spec pool_spec(const struct pool *pool)
{
    return (struct sandbox_spec){pool->tier, pool->template, .limits = pool->limits,
                                 .is_session = pool->for_sessions};
}

static bool pool_suits(const struct pool *pool, const struct sandbox_spec *wanted)
{
    return !wanted->cold && !wanted->saved && wanted->folder_count == 0 &&
           (!wanted->image || str_equal(wanted->image, pool->image.text));
}

/* Returns whether the pool has that shape now. */
static bool follow_shape(struct pools *pools, struct pool *pool, const struct limits *limits)
{
    struct shape shape = limits_shape(limits, pool->tier);

    pool->wanted_count =
        shape_equal(shape, pool->wanted) ? MIN(pool->wanted_count + 1, REQUESTS_TO_RESHAPE) : 1;
    pool->wanted = shape;
    if (shape_equal(shape, limits_shape(&pool->limits, pool->tier)))
        return true;
    if (pool->wanted_count < REQUESTS_TO_RESHAPE)
        return false;
    pool->limits = *limits;
    empty(pools, pool);
    return true;
}

static bool goes_before(const struct kept *kept, const struct kept *other)
{
    return kept->state != other->state ? kept->state > other->state : !kept->is_spare;
}

static unsigned refills_at_once(void)
{
    return (unsigned)sysconf(_SC_NPROCESSORS_ONLN);
}

int pools_take(struct pools *pools, const struct sandbox_spec *spec, bool *ret_ready,
               struct error *err)
{
    struct pool *pool = find_pool(pools, spec->tier, spec->template);
    struct kept *best = NULL;

    int r = pool && !spec->image ? follow_template(pools, pool, err) : 0;
    if (pool && (!pool_suits(pool, spec) || !follow_shape(pools, pool, &spec->limits)))
        pool = NULL;
    if (pool) {
        demand_note_request(&pool->demand, count_keepers(pools, pool, KEEPER_READY));
        pool->for_sessions = spec->is_session;
    }
    EACH_KEEPER (kept, pools) {
        if (pool && kept->pool == pool && (!best || goes_before(kept, best)))
            best = kept;
    }
    if (r == 0 && !best)
        r = start_keeper(pools, NULL, spec, err);
    if (r < 0)
        return r;
    if (!best)
        best = &pools->keepers[r];

    *ret_ready = best->state == KEEPER_READY;
    if (pool && !spec->is_session)
        demand_note_run(&pool->demand, *ret_ready && !best->is_spare, refills_at_once(),
                        clock_ms());
    best->state = KEEPER_TAKEN;
    best->pool = NULL;
    /* Set once and not pushed back, or a steady stream of tasks would put it off for ever. */
    if (pool && *ret_ready && pool->refill_at_ms == 0 && count_keepers(pools, pool, KEEPER_READY))
        pool->refill_at_ms = clock_ms() + REFILL_DELAY_MS;
    return take_fd(&best->control_fd);
}

/* Twice what must stay free, so that spare sandboxes go before a wanted one is refused. */
static bool host_has_room(const struct pools *pools)
{
    return memory_available() / 2 >= pools->min_free_bytes;
}

static void dismiss_surplus(struct pools *pools, const struct pool *pool, bool only_spares)
{
    unsigned ready = count_keepers(pools, pool, KEEPER_READY);

    EACH_KEEPER (kept, pools) {
        if (kept->pool == pool && kept->state == KEEPER_READY && ready > pool->demand.size &&
            (kept->is_spare || !only_spares)) {
            dismiss(kept);
            ready--;
        }
    }
}

/* Returns the time by which to come back. */
static uint64_t follow_demand(struct pools *pools, struct pool *pool)
{
    struct demand *demand = &pool->demand;
    bool has_room = demand->size == demand->floor || host_has_room(pools);
    uint64_t next_ms = demand_review(demand, has_room, clock_ms());

    dismiss_surplus(pools, pool, true);
    dismiss_surplus(pools, pool, false);
    return next_ms;
}

uint64_t pools_refill(struct pools *pools)
{
    unsigned at_once = refills_at_once();
    uint64_t next = NO_DEADLINE;

    for (struct pool *pool = pools->pools; pool < pools->pools + pools->pool_count; pool++) {
        uint64_t review_at_ms = follow_demand(pools, pool);
        unsigned starting = count_keepers(pools, pool, KEEPER_STARTING);
        unsigned ready = count_keepers(pools, pool, KEEPER_READY);
        struct sandbox_spec spec = pool_spec(pool);
        struct error err;

        if (pool->refill_at_ms <= clock_ms())
            pool->refill_at_ms = 0;
        for (; !pool->refill_at_ms && starting < at_once && starting + ready < pool->demand.size;
             starting++) {
            if (follow_template(pools, pool, &err) < 0 ||
                start_keeper(pools, pool, &spec, &err) < 0)
                note_failure(pool, &err);
        }
        next = MIN(next, MIN(review_at_ms, pool->refill_at_ms ?: NO_DEADLINE));
    }
    return next;
}

size_t pools_watch(const struct pools *pools, struct pollfd fds[KEEPERS_MAX])
{
    for (size_t i = 0; i < pools->keeper_end; i++) {
        const struct kept *kept = &pools->keepers[i];
        fds[i] = (struct pollfd){
            .fd = kept->pool ? kept->control_fd : -1,
            .events = kept->state == KEEPER_STARTING ? POLLIN : 0,
        };
    }
    return pools->keeper_end;
}

static void bury(struct kept *kept)
{
    AUTO_PACKET struct packet packet = {0};
    struct error err;

    /* Past CONTROL_READY, if it got that far, to its last words. */
    while (control_expect(kept->control_fd, CONTROL_READY, &packet, &err) == 0)
        continue;
    note_failure(kept->pool, &err);
    dismiss(kept);
}

void pools_notice(struct pools *pools, const struct pollfd *fds, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct kept *kept = &pools->keepers[i];
        uint32_t type = 0;

        if (!fds[i].revents || !kept->pool)
            continue;
        if (fds[i].revents == POLLIN && packet_peek(kept->control_fd, &type) == 0 &&
            type == CONTROL_READY) {
            kept->state = KEEPER_READY;
            kept->pool->failures = 0;
        } else {
            bury(kept);
        }
    }
}

void pools_reap(struct pools *pools)
{
    bool untidy = false;
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        untidy |= status != 0;
        EACH_KEEPER (kept, pools) {
            if (kept->state == KEEPER_NONE || kept->pid != pid)
                continue;
            if (kept->pool)
                bury(kept);
            kept->state = KEEPER_NONE;
        }
    }
    if (untidy) {
        cgroup_sweep();
        disk_folder_sweep(pools->home);
    }
}

static json_t *describe(const struct pools *pools, const struct pool *pool)
{
    const struct demand *demand = &pool->demand;
    json_t *view = json_pack("{s:s, s:s, s:s, s:i, s:i}", "template", pool->template, "isolation",
                             pool->tier->name, "engine", pool->tier->engine, "ready",
                             count_keepers(pools, pool, KEEPER_READY), "size", demand->size);

    if (demand->floor < demand->ceiling)
        json_object_update_new(
            view, json_pack("{s:i, s:i}", "floor", demand->floor, "ceiling", demand->ceiling));
    return view;
}

json_t *pools_status(const struct pools *pools)
{
    json_t *list = json_array();

    for (const struct pool *pool = pools->pools; pool < pools->pools + pools->pool_count; pool++)
        json_array_append_new(list, describe(pools, pool));
    return json_pack("{s:o, s:i}", "pools", list, "sandboxes",
                     count_keepers(pools, NULL, KEEPER_TAKEN));
}

void pools_close(struct pools *pools)
{
    EACH_KEEPER (kept, pools) {
        if (kept->pool)
            dismiss(kept);
    }
    EACH_KEEPER (kept, pools) {
        if (kept->state == KEEPER_LEAVING)
            waitpid(kept->pid, NULL, 0);
    }
}
