/* Where a server's certificate comes from. This side does not load OpenSSL.
 *
 *     cloche-api ── MONITOR_CERTIFICATE ── its monitor ── cloche-certify ─┬─ the operator's files
 *                                                                         └─ the local authority
 *
 * The API gets a certificate and that certificate's key, and never an authority's. Nor has it any
 * say in what `cloche env` tells clients to trust.
 */
#pragma once

#include "monitor/monitor.h"

/* For a server that is starting, since the last one's clients may have had to trust another. */
int https_forget_trust(const struct home *home, struct error *err);

int on_certificate(struct monitor_call *call, struct error *err);
