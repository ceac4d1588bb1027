/* The certificate that a server shows its clients. It comes from the monitor, and
 * is replaced while the server runs. */
#pragma once

#include "base/buffer.h"
#include "net/tls.h"

/* Fetches the first, and makes a context whose handshakes use the latest. */
int certificate_init(SSL_CTX **ret_context, struct error *err);

/* Whether clients accept it for this name or address. */
bool certificate_covers(const char *host);
/* Refuses any later certificate that is not for these. They must last; the second may be NULL. */
void certificate_keep_covering(const char *own_host, const char *preview_host);
/* Its names and addresses, for a message. */
void certificate_put_names(struct buffer *out);
