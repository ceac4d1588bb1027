/* Finds credentials that a guest has brought itself. With those, it could hand data to a stranger's
 * account on a host that it is allowed to reach. This goes by the usual names, and reads no body.
 */
#pragma once

#include "egress/placeholder.h"
#include "http/head.h"

/* Whether a header of this name usually holds a credential. */
bool foreign_is_credential_header(const char *name);

/* The name of the first header or parameter that holds anything but one of these, or NULL. */
const char *foreign_credential(const struct http_head *request,
                               const struct placeholder *placeholders, size_t count);
