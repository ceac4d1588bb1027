/* When each running sandbox was last used, and which one to look at next for hibernation.
 *
 * A request that reaches into a sandbox is a *use* of it. No save begins during a use, and a use
 * that begins during a save is told so. So no request is ever cut. All this is only in memory, and
 * does nothing unless idleness_init() has been called. Any thread may call the rest.
 */
#pragma once

#include "state/record.h"

#include <sys/queue.h>

/* Before the first thread. A sandbox is looked at that often while it is not in use. */
void idleness_init(uint64_t look_every_ms);
/* For a sandbox that has got a session. Its idle time counts from now. */
void idleness_note_start(const char *id);

struct use {
    char id[ID_DIGITS + 1]; /* empty until it has begun */
    LIST_ENTRY(use) link;
};

#define AUTO_USE(name) AUTO(idleness_end_use) struct use name = {0}

/* Never waits, and may be called again. Returns false if the sandbox is being saved: the caller
 * must then hold it before it goes in. */
bool idleness_begin_use(struct use *use, const char *id);
void idleness_end_use(struct use *use);

/* What a look has found. All zero if there has been none since the last use. */
struct idle_reading {
    uint64_t at_ms, cpu_ms, transferred_bytes;
};

/* One look at a sandbox. Its taker may change the last three members, which the next one gets. */
struct idle_turn {
    char id[ID_DIGITS + 1];
    uint64_t idle_since_ms;
    struct idle_reading reading;
    unsigned failures; /* in a row */
};

/* Takes the one whose look is most overdue. Returns false if none is due. */
bool idleness_take_turn(struct idle_turn *ret_turn);
/* Whether it has had no use since the turn was taken. If so, it counts as being saved until the
 * turn ends. The caller holds it. */
bool idleness_claim(const struct idle_turn *turn);
/* With NO_DEADLINE it is forgotten, until it next starts. */
void idleness_end_turn(const struct idle_turn *turn, uint64_t next_look_ms);
