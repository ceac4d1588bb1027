/* What each filter of seccomp.h allows. Only the build's own seccomp-compile links these. */
#pragma once

#include "base/util.h"

#include <seccomp.h>

/* The kernel ignores the upper half of an int argument, so a rule must ignore it too. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, UINT32_MAX, value)

/* Each returns 0 on success. `names` is separated by spaces. */
int allow_by_name(scmp_filter_ctx filter, const char *names);

int allow_container(scmp_filter_ctx filter);
int allow_proxy(scmp_filter_ctx filter);
int allow_monitor_starting(scmp_filter_ctx filter);
int allow_monitor_running(scmp_filter_ctx filter);
