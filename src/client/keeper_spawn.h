/* Starting a keeper. */
#pragma once

#include "client/spec.h"

/* How soon the sandbox will be wanted. */
enum keeper_need {
    NEED_NOW,
    NEED_NEXT,  /* it is for one of a pool's next runs */
    NEED_SPARE, /* it is for a pool, and should wait in little memory */
};

/* Returns its control socket at once. CONTROL_READY or CONTROL_FAILED arrives there later. */
int keeper_spawn(const struct sandbox_spec *spec, enum keeper_need need, const char *ceiling,
                 pid_t *ret_pid, struct error *err);
