/* POST of /files, which streams. */
#pragma once

#include "guest/envd/call.h"

#include <sys/stat.h>

int contents_upload(struct call *call, struct error *err);
/* Only a regular file has contents to send or replace. */
int contents_check_regular(const char *path, const struct stat *info, struct error *err);
