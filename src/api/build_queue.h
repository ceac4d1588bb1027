/* Runs a few builds at a time, and gives the owners of those that wait a turn each. */
#pragma once

#include "api/build_history.h"

/* For an announced build that has its order. The caller has the history's lock. After a failure the
 * build is as it was. */
int build_queue_add(struct build *build, struct error *err);
