/* What people compress their own archives with: gzip, bzip2, xz and zstd. */
#pragma once

#include "unpack/tar.h"

/* Has a new `archive`, which may be NULL, take all four. */
int decompress_support(struct archive *archive, struct error *err);

/* The action of that name in wire/unpack.h. */
int decompress(const struct placer *placer, int fd, struct error *err);
