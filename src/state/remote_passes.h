/* The passes of state/passes.h in a cluster's store, where every node finds them. */
#pragma once

#include "state/storage.h"

int remote_passes_add(const char *name, json_t *pass, struct error *err);
int remote_passes_find(const char *name, json_t **ret_pass, struct error *err);
int remote_passes_take(const char *name, json_t **ret_pass, struct error *err);
int remote_passes_trim(const char *prefix, size_t kept, struct error *err);
