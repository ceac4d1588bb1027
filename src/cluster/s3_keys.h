/* The keys with which requests to the store are signed: from the cluster's file, or from a command
 * that it names. That command runs as whoever started Cloche, so the confined half of cloche-s3
 * asks the other half for them, over a packet socket. */
#pragma once

#include "cluster/config.h"

/* Answers on `fd` until it closes. A command is run again before its keys expire. */
void s3_keys_serve(const struct cluster *cluster, int fd);

/* Takes the socket's other end. */
void s3_keys_init(int fd);
/* `ret_keys` is in AWS's credential_process format. `have_expired` is for when the store has said
 * so of the last ones. Any thread may ask. */
int s3_keys_get(bool have_expired, json_t **ret_keys, struct error *err);
