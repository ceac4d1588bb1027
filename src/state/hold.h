/* Locks by name. While a thread holds a sandbox, no other thread changes it. */
#pragma once

#include "state/record.h"

struct hold {
    char key[2 * RECORD_NAME_BYTES];
    struct record record;
};

#define AUTO_HOLD(name) AUTO(hold_release) struct hold name = {0}

/* Waits for the key, and loads no record. */
void hold_key(struct hold *hold, const char *key);
/* Waits for the sandbox, and loads this host's record of it. One that has died joins the ended. */
int hold_take(struct hold *hold, const char *id, struct error *err);
void hold_release(struct hold *hold);
/* Whether any thread holds the key just now. */
bool hold_is_taken(const char *key);
/* Waits until nothing is held, and then lets nothing be. */
void holds_close(void);
