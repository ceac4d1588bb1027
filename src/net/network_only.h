/* The confinement of a program that only passes bytes over IP: the gateway, cloche-s3,
 * cloche-remote and cloche-export.
 *
 * It keeps the sockets that it has, can connect by IP, and can read what name lookups and TLS need:
 * /etc, /usr and $SSL_CERT_DIR. It cannot write a file, reach a Unix socket or start a program, and
 * it forgets its environment.
 */
#pragma once

#include "jail/privilege.h"

/* A narrower filter, for a program that needs nothing but a server on a Unix socket. */
extern const struct sock_fprog seccomp_unix_client;

/* As privilege_drop(). Root becomes `user`, and anybody else keeps their id. */
int network_only_enter(enum privilege_user user, struct error *err);
