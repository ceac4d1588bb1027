/* Gives the account `user` a place to work in an image whose files are root's. */
#pragma once

#include "unpack/place.h"

/* Makes `user` the owner of the folder and of what is in it. Unless it `takes_all`, that is only
 * what is root's and open to everyone, so `user` gains no secret and no program loses a privilege.
 * Does nothing if there is no such folder. */
int hand_over(const struct placer *placer, const char *path, bool takes_all, struct error *err);

/* The same for a working folder, unless it is part of the system. Root's git goes on trusting it.
 */
int hand_over_workdir(const struct placer *placer, const char *path, struct error *err);
/* Creates a VOLUME's folder if nothing is there. `owner` is as USER has it. */
int hand_over_volume(const struct placer *placer, const char *path, const char *owner,
                     struct error *err);
