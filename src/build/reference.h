/* Where an image comes from. */
#pragma once

#include "base/error.h"

#include <limits.h>

#define REFERENCE_REGISTRY "docker://"
#define REFERENCE_LAYOUT "oci:"
#define REFERENCE_LAYOUT_ARCHIVE "oci-archive:"
#define REFERENCE_ARCHIVE "docker-archive:"

struct reference {
    const char *transport; /* skopeo's prefix */
    char path[PATH_MAX];   /* of a layout or an archive; empty for a registry */
    char name[512];        /* in a registry; or after a path, a colon and which image, if any */
    char index[PATH_MAX];  /* if not empty, a file that stands in for a layout's index.json */
    char registry[256];
    bool is_loopback; /* and so, as Docker has it, in no need of TLS */
};

/* A path needs its transport's prefix here. */
int reference_parse(const char *text, struct reference *ret, struct error *err);
/* Takes the tag out of a registry's NAME:TAG@DIGEST. As in Docker, only the digest counts. */
void reference_drop_spare_tag(struct reference *reference);
/* Gives it that prefix if `text` is a path that exists. The caller frees the result. */
char *reference_for_user(const char *text);
