#include "state/idleness.h"

#include "base/clock.h"

#include <pthread.h>

struct watched {
    struct idle_turn turn;
    uint64_t look_ms;
    bool is_taken;
    bool was_used; /* since it was last taken */
    bool is_being_saved;
    LIST_ENTRY(watched) link;
};

static uint64_t interval_ms; /* 0 if nothing is watched */

/* Only those that are awake are listed, and a server has at most about a thousand of them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, watched) sandboxes = LIST_HEAD_INITIALIZER(sandboxes);
static LIST_HEAD(, use) uses = LIST_HEAD_INITIALIZER(uses);

void idleness_init(uint64_t look_every_ms)
{
    interval_ms = look_every_ms;
}

/* The caller of this and the next three has the lock. */
static struct watched *find(const char *id)
{
    struct watched *sandbox = LIST_FIRST(&sandboxes);

    while (sandbox && !str_equal(sandbox->turn.id, id))
        sandbox = LIST_NEXT(sandbox, link);
    return sandbox;
}

static bool is_in_use(const char *id)
{
    const struct use *use = LIST_FIRST(&uses);

    while (use && !str_equal(use->id, id))
        use = LIST_NEXT(use, link);
    return use != NULL;
}

/* `sandbox` may be NULL. */
static void note_use(struct watched *sandbox)
{
    if (!sandbox)
        return;
    sandbox->was_used = true;
    sandbox->turn.idle_since_ms = clock_ms();
    sandbox->turn.reading = (struct idle_reading){0};
    sandbox->turn.failures = 0;
    sandbox->look_ms = clock_ms() + interval_ms;
}

static struct watched *find_most_overdue(void)
{
    const uint64_t now_ms = clock_ms();
    struct watched *found = NULL;

    for (struct watched *each = LIST_FIRST(&sandboxes); each; each = LIST_NEXT(each, link)) {
        if (each->is_taken || each->look_ms > (found ? found->look_ms : now_ms))
            continue;
        if (is_in_use(each->turn.id))
            note_use(each);
        else
            found = each;
    }
    return found;
}

/* Without memory for that, it just stays awake. */
void idleness_note_start(const char *id)
{
    if (interval_ms == 0)
        return;
    pthread_mutex_lock(&lock);
    struct watched *sandbox = find(id);
    if (!sandbox && (sandbox = calloc(1, sizeof(*sandbox)))) {
        SET_TEXT(sandbox->turn.id, id);
        LIST_INSERT_HEAD(&sandboxes, sandbox, link);
    }
    note_use(sandbox);
    pthread_mutex_unlock(&lock);
}

bool idleness_begin_use(struct use *use, const char *id)
{
    if (interval_ms == 0)
        return true;
    pthread_mutex_lock(&lock);
    if (!*use->id)
        LIST_INSERT_HEAD(&uses, use, link);
    SET_TEXT(use->id, id);
    struct watched *sandbox = find(id);
    note_use(sandbox);
    bool is_open = !sandbox || !sandbox->is_being_saved;
    pthread_mutex_unlock(&lock);
    return is_open;
}

void idleness_end_use(struct use *use)
{
    if (!*use->id)
        return;
    pthread_mutex_lock(&lock);
    LIST_REMOVE(use, link);
    note_use(find(use->id));
    pthread_mutex_unlock(&lock);
    *use = (struct use){0};
}

bool idleness_take_turn(struct idle_turn *ret_turn)
{
    pthread_mutex_lock(&lock);
    struct watched *sandbox = find_most_overdue();
    if (sandbox) {
        sandbox->is_taken = true;
        sandbox->was_used = false;
        *ret_turn = sandbox->turn;
    }
    pthread_mutex_unlock(&lock);
    return sandbox != NULL;
}

bool idleness_claim(const struct idle_turn *turn)
{
    pthread_mutex_lock(&lock);
    struct watched *sandbox = find(turn->id);
    bool is_unused = !sandbox->was_used;
    sandbox->is_being_saved |= is_unused;
    pthread_mutex_unlock(&lock);
    return is_unused;
}

void idleness_end_turn(const struct idle_turn *turn, uint64_t next_look_ms)
{
    pthread_mutex_lock(&lock);
    struct watched *sandbox = find(turn->id);
    sandbox->is_taken = sandbox->is_being_saved = false;
    if (!sandbox->was_used) { /* a use has made all that was found out of date */
        sandbox->turn = *turn;
        sandbox->look_ms = next_look_ms;
    }
    if (sandbox->look_ms == NO_DEADLINE) {
        LIST_REMOVE(sandbox, link);
        free(sandbox);
    }
    pthread_mutex_unlock(&lock);
}
