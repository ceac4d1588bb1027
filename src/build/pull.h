/* Fetching an image with skopeo, and unpacking it. */
#pragma once

#include "build/stage.h"

/* Gives a stage that has just begun its files and settings, from `source`: a reference, or what
 * skopeo would take with docker://, oci: or docker-archive:. A registry's image comes from the
 * cache if it `may_reuse`. */
int pull_image(struct stage *stage, const char *source, bool may_reuse, struct error *err);
