/* The access tokens of this host's sandboxes.
 *
 * A signed URL does not name its sandbox, and anybody can send one. So the tokens to try are kept
 * in memory, away from the database's lock.
 */
#pragma once

#include "state/record.h"

/* For each record that this host gains or loses. */
int signers_add(const struct record *record, struct error *err);
void signers_remove(const char *id);

/* Gives the first sandbox whose token `fits`. -ENOKEY if there is none. */
int signers_find(bool (*fits)(const void *context, const char *token), const void *context,
                 char id[ID_DIGITS + 1], struct error *err);
