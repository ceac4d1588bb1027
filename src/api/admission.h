/* Whether there is room for one more running sandbox. Those that run are never ended to make it. */
#pragma once

#include "api/api.h"

/* A place, kept from the decision until the sandbox's record is stored. */
struct place {
    char owner[OWNER_MAX + 1];
};

#define AUTO_PLACE(name) AUTO(admission_leave) struct place name = {0}

int admission_enter(struct place *place, const char *owner, struct error *err);
void admission_leave(struct place *place);

/* For one more paused sandbox or snapshot. */
int admission_check_saved(const char *owner, struct error *err);
