/* Fetching an image from a folder or an archive on this host.
 *
 * An archive is decompressed in a jail. skopeo reads a tar from `docker save` by itself, and one
 * that holds an OCI layout is unpacked for it. Of a layout's images, skopeo is shown only the one
 * that is wanted.
 */
#pragma once

#include "build/reference.h"
#include "build/stage.h"

/* As skopeo_fetch(). It empties the stage and spends its budget, so start it over afterwards. */
int local_image_fetch(struct stage *stage, const struct reference *reference, const char *folder,
                      struct error *err);
