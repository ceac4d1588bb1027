/* The large blobs that an owner's builds have unpacked, and that need not be downloaded again.
 *
 * The list is only a hint. A layer is taken from the cache, or else from a blob that matches its
 * digest, and never on this list's word.
 */
#pragma once

#include "build/stage.h"

/* The stage has just begun. Returns a descriptor of its owner's list. */
int known_blobs_open(const struct stage *stage, struct error *err);
/* `name` is the blob's checked digest, and its file in `folder_fd`. */
void known_blobs_add(int list_fd, int folder_fd, const char *name);

/* Puts an empty file for each into `folder`, which skopeo takes for the blob. Returns how many, and
 * creates the folder only if there are any. */
int known_blobs_pretend(int list_fd, const char *folder, struct error *err);
/* Removes the empty file, if that is all that there is of the blob. */
bool known_blobs_retract(int folder_fd, const char *name);
