/* All that a session has changed in its files, as a stream that the host keeps without reading it.
 *
 * Version 1 is u32 version, then records. Each is u32 size, then u32 mode, u32 user, u32 group, u64
 * modification time in nanoseconds, u64 length, str path, list names and list attributes. `names`
 * is a folder's entries, so that what has been deleted can be again, or a link's target.
 * `attributes` is metadata, as names and values in turn. A file's contents follow. A size of 0 ends
 * the stream. Sockets and FIFOs are left out, and each hard link becomes a file of its own.
 */
#pragma once

#include "steward/call.h"

int layer_save(struct call *call, struct error *err);
/* Into a sandbox of the same image that has just begun. */
int layer_restore(struct call *call, struct error *err);
