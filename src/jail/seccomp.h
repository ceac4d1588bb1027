/* System call filters, compiled at build time by seccomp_compile.c. */
#pragma once

#include <linux/filter.h>

/* For the agent and its tasks when they run on the host's kernel, and for the host's own programs.
 */
extern const struct sock_fprog seccomp_container;

extern const struct sock_fprog seccomp_proxy;

/* For the KVM monitor: the jail loads the first, and the monitor adds the second. */
extern const struct sock_fprog seccomp_monitor_starting, seccomp_monitor_running;
