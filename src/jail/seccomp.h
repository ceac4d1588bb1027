/* System call filters, compiled at build time by seccomp_compile.c. */
#pragma once

#include <linux/filter.h>

/* For the agent and its tasks, when they run on the host's kernel. */
extern const struct sock_fprog seccomp_container;
