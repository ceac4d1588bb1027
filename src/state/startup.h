/* From a record to a running session. */
#pragma once

#include "state/record.h"

/* Starts a session for `record`, from its saved state if it has any, and stores it as running. The
 * saved state stays. `event` is ON_START, ON_RESUME or ON_ROLL_BACK. The time that this takes is
 * added to `end_ms`, unless it was hibernated. After a failure no session is left, and `record` is
 * only fit to be released. */
int startup_run(struct record *record, enum record_event event, struct error *err);
/* Sees to it that a stored sandbox's id leads to a log, whichever release started it. */
void startup_adopt_log(const struct record *record);

/* For a failure to open a sandbox. The code picks the HTTP status, and a client can do something
 * about only a few failures. */
int startup_code_for_client(int code);
