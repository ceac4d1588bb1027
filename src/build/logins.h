/* The logins that skopeo gets for one image. It cannot read the user's own files, which have the
 * logins for every registry, nor run a credential helper. */
#pragma once

#include "base/json.h"

/* Adds to `auths`, the object of that name in containers-auth.json(5), the user's logins for
 * `registry` and for the mirrors that registries.conf names. */
int logins_find(const char *registry, json_t *auths, struct error *err);
