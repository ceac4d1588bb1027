/* TLS on both sides of a connection that the proxy must read. Both speak only HTTP/1.1 inside. */
#pragma once

#include "egress/connection.h"

/* `authority` is PEM. The result lasts as long as the process. */
int tls_create(const char *authority, struct tls **ret_tls, struct error *err);

/* Answers, as the target, the hello that is in `guest.in`, and meanwhile does as tls_connect().
 * Returns whether the guest's handshake is complete. */
bool tls_open(struct connection *connection, struct decision *ret_server);
/* Denies unless the server proves that it is the target. */
struct decision tls_connect(struct connection *connection);

/* Reports a denial, and queues the alert that answers a hello with "access denied". */
void tls_refuse(struct connection *connection, const struct decision *denial);
