/* Watching a folder: as a stream, or through a watcher whose events wait to be collected. */
#pragma once

#include "guest/envd/call.h"

int watch_stream(struct call *call, struct error *err);
int watch_create(struct call *call, struct error *err);
int watch_collect(struct call *call, struct error *err);
int watch_remove(struct call *call, struct error *err);
/* Whether any that was created has yet to be removed. */
bool watch_has_watchers(void);
