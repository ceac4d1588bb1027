/* Makes the guest's programs trust the proxy's certificate authority. */
#pragma once

#include "guest/guest.h"

/* Adds the certificate to GUEST_CERTIFICATES. If the claim's variables name Java's list, it writes
 * that too. Call it after system_provide(). */
int trust_authority(const struct guest *guest, const char *certificate, struct error *err);
