/* Keeps secrets out of what a server sends back, by overwriting them. Lengths do not change. */
#pragma once

#include "base/buffer.h"

struct mask {
    struct buffer patterns; /* each ends with a NUL */
    size_t longest;
};

void mask_done(struct mask *mask);

/* As it is, and as base64, a URL and JSON would spell it. It has no control character. Fails if
 * there are too many. */
bool mask_add(struct mask *mask, const char *secret);

/* Returns how many of the bytes may go on. The rest could begin a secret: offer them again with
 * what follows. The count does not depend on what the secret is, or it could be guessed byte by
 * byte. */
size_t mask_apply(const struct mask *mask, void *data, size_t len);
