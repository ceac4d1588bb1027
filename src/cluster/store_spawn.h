/* Work on a cluster's store is left to cloche-store, so that cloche need not load TLS. */
#pragma once

#include "base/error.h"

/* `action` is pull or gc; or with a template's `name`, push or rm. */
int store_spawn(const char *cluster_file, const char *action, const char *name, struct error *err);
