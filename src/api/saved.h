/* Saved sandboxes on disk: images/IMAGE/saved/FOLDER, with the runtime's own files or one of ours.
 */
#pragma once

#include "api/api.h"

/* Sets the "saved" of `record`, a copy of a running sandbox's. If it has the memory, the sandbox is
 * left parked. If this fails, it is left running. */
int saved_create(json_t *record, bool memory, bool durably, struct error *err);
/* Does nothing if the record has none. */
void saved_remove(const json_t *record);

/* Puts saved files into the session that the record names. */
int saved_restore_files(const json_t *record, struct error *err);

/* Removes what none of these records needs. Nothing may be being saved. */
void saved_sweep(const json_t *records);
