/* Tells which of the names met in a walk are hard links to a file that was met before. */
#pragma once

#include "base/util.h"

#include <sys/stat.h>

/* It starts out as zeros, and holds only files that have several names. */
struct link_table {
    void *by_file, *by_path;
};

void link_table_done(struct link_table *table);

/* Sets `ret_first` to the path that this file was first met at, which lasts until the next call; or
 * to "". A path that is met again no longer names its earlier file. Returns -1 if out of memory. */
int link_table_meet(struct link_table *table, const char *path, const struct stat *info,
                    const char **ret_first);
