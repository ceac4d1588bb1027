/* The keys with which requests to the store are signed: from the cluster's file, or from a command
 * that it names. Any thread may ask. */
#pragma once

#include "cluster/config.h"

/* `ret_keys` gets a copy, in AWS's credential_process format. A command is run again before its
 * keys expire. */
int store_keys_get(const struct cluster *cluster, json_t **ret_keys, struct error *err);
/* For keys that the store says have expired. Returns whether there can be others. */
bool store_keys_expire(const struct cluster *cluster);
