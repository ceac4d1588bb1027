/* From a record to a running session. */
#pragma once

#include "client/spec.h"
#include "state/record.h"

/* Starts a session for `record`, from its saved state if it has any, and stores it as running. The
 * saved state stays. `event` is ON_START, ON_RESUME or ON_ROLL_BACK. The time that this takes is
 * added to `end_ms`. After a failure no session is left, and `record` is only fit to be released.
 */
int startup_run(struct record *record, enum record_event event, struct error *err);
/* What its session is started with, but for the keyring and the log. It points into the record. */
int startup_make_spec(const struct record *record, enum record_event event,
                      struct sandbox_spec *spec, struct error *err);

/* For a failure to open a sandbox. The code picks the HTTP status, and a client can do something
 * about only a few failures. */
int startup_code_for_client(int code);
