/* System call filters, compiled at build time by seccomp_compile.c. */
#pragma once

#include <linux/filter.h>

/* Stands in a filter for the id of the process that loads it. privilege_drop() puts that in. */
#define SECCOMP_OWN_PID 0x7e57c0deU

/* For a guest that runs on the host's kernel, and for the host's own programs in a jail. */
extern const struct sock_fprog seccomp_container;

extern const struct sock_fprog seccomp_proxy, seccomp_relay;

extern const struct sock_fprog seccomp_api;

/* For net/network_only.h. */
extern const struct sock_fprog seccomp_network;

/* For a command that needs only the descriptors it has, and for one that also works on files. */
extern const struct sock_fprog seccomp_streams, seccomp_files;

/* As seccomp_streams, for a command that also drives a terminal. */
extern const struct sock_fprog seccomp_terminal;

/* For run/patch_git.h. */
extern const struct sock_fprog seccomp_git;

/* For the KVM monitor: the jail loads the first, and the monitor adds the second. */
extern const struct sock_fprog seccomp_monitor_starting, seccomp_monitor_running;
