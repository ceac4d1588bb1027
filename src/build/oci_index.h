/* The list of an OCI layout's images. skopeo picks by platform only in a list within that list. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Reads an index.json in a confined child, which answers with one that lists a single image: the
 * one for this host that `wanted` names. That is "", NAME or [NAME]@DIGEST. Do not parse the
 * answer. */
int oci_index_narrow(int fd, const char *wanted, struct buffer *answer, struct error *err);
