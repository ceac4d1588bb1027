/* An image's layer: a tar archive, plain or under gzip or zstd, with OCI's whiteouts. */
#pragma once

#include "unpack/place.h"

#include <archive.h>
#include <archive_entry.h>

int tar_apply(const struct placer *placer, int fd, struct error *err);

/* Describes the header that has just been read. Its contents come from `archive`. */
int tar_entry(struct archive *archive, struct archive_entry *header, struct entry *ret,
              struct error *err);
int tar_capabilities(struct archive_entry *header, struct file_capabilities *ret,
                     struct error *err);
/* The error for a call on `archive` that has failed. */
int tar_damaged(struct archive *archive, struct error *err);

#define AUTO_ARCHIVE AUTO(tar_free_archive)

static inline void tar_free_archive(struct archive **archive)
{
    archive_free(*archive);
}
