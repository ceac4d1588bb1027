/* Templates' images in the store. Each is the archive images/ID. */
#pragma once

#include "base/paths.h"
#include "cluster/s3.h"
#include "template/store.h"

int catalog_put_image(const struct cluster *cluster, const struct home *home, const char *id,
                      struct error *err);
/* Adds the archives that the image needs beside its own to the set `needed`. */
int catalog_list_layers(const struct cluster *cluster, const char *id, json_t *needed,
                        struct error *err);
/* As image_open(), but fetches it if this host lacks it. */
int catalog_open_image(const struct cluster *cluster, const struct home *home, const char *id,
                       struct image *image, struct error *err);
