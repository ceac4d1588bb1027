/* Whether there is room for one more running sandbox. Those that run are never ended to make it. */
#pragma once

#include "state/record.h"
#include "wire/node.h"

/* A place, kept from the decision until the sandbox's record is stored. */
struct place {
    char owner[OWNER_MAX + 1];
    bool is_lasting; /* a build's or a run's, which has no record. Set before it is entered */
};

#define AUTO_PLACE(name) AUTO(admission_leave) struct place name = {0}

int admission_enter(struct place *place, const char *owner, struct error *err);
/* For a hibernated sandbox, which its owner's quota counts already. */
int admission_enter_to_wake(struct place *place, struct error *err);
/* It may be called again. */
void admission_leave(struct place *place);

/* Those that run, and those that have a place. */
int admission_count(uint64_t *ret_count, struct error *err);
bool admission_has_room(void);
/* What the host has free beyond --min-free-memory. */
uint64_t admission_spare_memory(void);
/* Whether no sandbox is starting. A lasting place is not waited for. */
bool admission_is_idle(void);

/* For one more paused sandbox or snapshot. */
int admission_check_saved(const char *owner, struct error *err);
