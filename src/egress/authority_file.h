/* The certificate authority as the state folder keeps it. This side does not load OpenSSL. */
#pragma once

#include "base/buffer.h"
#include "base/paths.h"

#define AUTHORITY_FILE "authority-v1.pem"

/* Reads its PEM, with a NUL after it, and has it made if there is none. `ret_certificate` is the
 * part that guests may see. */
int authority_file_read(const struct home *home, struct buffer *pem, const char **ret_certificate,
                        struct error *err);
