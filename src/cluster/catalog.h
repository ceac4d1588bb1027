/* Templates in the store: templates/NAME points to the archive images/ID. */
#pragma once

#include "base/paths.h"
#include "cluster/s3.h"
#include "template/store.h"

int catalog_push(const struct cluster *cluster, const struct home *home, const char *name,
                 struct error *err);
int catalog_remove(const struct cluster *cluster, const char *name, struct error *err);
/* Changes whenever a template in the store does, and so tells when a pull is due. */
int catalog_digest(const struct cluster *cluster, struct digest_hex *ret_digest, struct error *err);
/* Makes the host's templates follow the store's. Those that never came from there are left alone.
 */
int catalog_pull(const struct cluster *cluster, const struct home *home, struct error *err);

int catalog_put_image(const struct cluster *cluster, const struct home *home, const char *id,
                      struct error *err);
/* As image_open(), but fetches it if this host lacks it. */
int catalog_open_image(const struct cluster *cluster, const struct home *home, const char *id,
                       struct image *image, struct error *err);
