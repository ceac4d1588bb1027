/* What skopeo has left in a folder: an image's manifest, and its blobs or some of them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define FETCHED_MAX_LAYERS 256
#define FETCHED_BLOBS "blobs/sha256" /* in a layout */

struct fetched {
    int fd;
    struct buffer summary;
    /* Digests, as the names of their files. They point into the summary. */
    const char *config, *layers[FETCHED_MAX_LAYERS];
    uint32_t layer_count;
};

#define AUTO_FETCHED(name) AUTO(fetched_done) struct fetched name = {.fd = -1}

int fetched_open(struct fetched *fetched, const char *path, struct error *err);
/* The same for an OCI layout of one image, whose FETCHED_BLOBS become such a folder. */
int fetched_open_layout(struct fetched *fetched, const char *path, struct error *err);
void fetched_done(struct fetched *fetched);

/* Returns its descriptor, once it has been found to match its digest. */
int fetched_open_blob(const struct fetched *fetched, const char *name, struct error *err);
/* Leaves only the manifest and the configuration. */
int fetched_remove_layers(const struct fetched *fetched, struct error *err);
