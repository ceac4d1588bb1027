/* An archive from a cluster's store, as cluster/archive.h describes it, into an empty root. */
#pragma once

#include "base/error.h"

int restore_archive(int fd, struct error *err);
