/* For a helper that opens thousands of files, one after another, and then exits. On gVisor a system
 * call costs more than a small file's contents, so their descriptors are closed together. */
#pragma once

#include "base/util.h"

#define AUTO_CLOSE_LATER AUTO(close_later)

void close_later(int *fd);
