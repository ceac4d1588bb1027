/* Fetching an image with skopeo, which reads whatever a registry or an archive sends.
 *
 * It runs in a root of its own, with the host's /usr and its own settings for reading, and two
 * folders for writing. For a registry it has the host's network, the certificates and one login,
 * and no capability. For an archive or a layout it has that and no network.
 */
#pragma once

#include "build/reference.h"
#include "build/stage.h"

/* Creates `folder`, with manifest.json and a file for each blob. Trust nothing about them.
 * If it is `as_layout`, that is an OCI layout instead, and no layer is fetched whose name is there.
 */
int skopeo_fetch(const struct stage *stage, const struct reference *reference, const char *folder,
                 bool as_layout, struct error *err);
