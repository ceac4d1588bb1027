/* What a sandbox needs of any image. */
#pragma once

#include "unpack/place.h"

/* Replaces whatever is where something will be mounted, unless it will do as it is. */
int prepare_mount_points(const struct placer *placer, struct error *err);
int prepare_empty_tmp(const struct placer *placer, struct error *err);
int prepare_accounts(const struct placer *placer, struct error *err);
/* E2B's SDKs run commands in a login shell, and most images' /etc/profile replaces PATH. This
 * sets it again: to $CLOCHE_LOGIN_PATH, which a step or a start command has, or else to `path`. */
int prepare_login_path(const struct placer *placer, const char *path, struct error *err);
