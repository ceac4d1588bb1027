/* A template's own warm-up command. What it leaves running is in the snapshot. */
#pragma once

#include "guest/guest.h"

/* Runs it as the template's user, and waits for it to succeed. */
int warm_up_run(struct guest *guest, const char *command, const char *const *variables,
                struct error *err);
