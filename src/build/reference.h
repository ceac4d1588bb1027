/* Where an image comes from. */
#pragma once

#include "base/error.h"

#include <limits.h>

struct reference {
    const char *transport; /* skopeo's prefix */
    char path[PATH_MAX];   /* of a layout or an archive; empty for a registry */
    char name[512];        /* in a registry; or after a path, a colon and which image, if any */
    char registry[256];
    bool is_loopback; /* and so, as Docker has it, in no need of TLS */
};

/* A path needs its transport's prefix here. */
int reference_parse(const char *text, struct reference *ret, struct error *err);
/* Gives it that prefix if `text` is a path that exists. The caller frees the result. */
char *reference_for_user(const char *text);
