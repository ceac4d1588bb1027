/* The key with which all of a cluster's nodes seal secrets. It is never in the store. */
#pragma once

#include "base/paths.h"

#define SECRETS_KEY_IS_MISSING                                                 \
    "this cluster's nodes have no key for secrets; run this release's set-up " \
    "again, which adds \"secrets_key\" to cluster.json, and then its node job"

/* Makes the "secrets_key" of the --cluster file the state folder's. Returns whether the file names
 * one. Another key that the folder had is kept beside it. */
int secrets_key_install(const char *cluster_file, const struct home *home, struct error *err);
