/* POST of /files, which streams. */
#pragma once

#include "guest/envd/call.h"
#include "wire/tree.h"

#include <sys/stat.h>

int contents_upload(struct call *call, struct error *err);
/* Writes a file as an upload would, with the record's permissions and date. Its folder must exist.
 */
int contents_store(const struct call *call, const char *path, const struct tree_record *record,
                   struct cursor contents, struct error *err);
/* Only a regular file has contents to send or replace. */
int contents_check_regular(const char *path, const struct stat *info, struct error *err);
