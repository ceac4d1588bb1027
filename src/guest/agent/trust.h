/* Makes the guest's programs trust the proxy's certificate authority. */
#pragma once

#include "guest/guest.h"

/* Adds the certificate to GUEST_CERTIFICATES. Call it once the task's system is in place. */
int trust_add(const struct guest *guest, const char *certificate, struct error *err);
