/* An image's layer: a tar archive, plain or under gzip or zstd, with OCI's whiteouts. */
#pragma once

#include "unpack/place.h"

int tar_apply(const struct placer *placer, int fd, struct error *err);
