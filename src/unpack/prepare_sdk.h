/* What builds from E2B's SDKs expect of any image. E2B installs packages for this; a build here may
 * have no network, and its image no package manager, so only files are written. */
#pragma once

#include "unpack/place.h"

/* Before the first step. `sudo_fd` is a program to install if the image has no sudo. */
int prepare_sdk_begin(const struct placer *placer, int sudo_fd, struct error *err);
/* Creates the account and its home, unless `user` names one that is there, or is a number. */
int prepare_sdk_user(const struct placer *placer, const char *user, struct error *err);
/* After the last step. */
int prepare_sdk_finish(const struct placer *placer, struct error *err);
