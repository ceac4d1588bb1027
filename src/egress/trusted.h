/* The authorities that real servers must have.
 *
 * OpenSSL 3.0 takes tens of milliseconds to parse a system's bundle, and a sandbox's first
 * connection would wait for that. So only the names are read at the start, and a certificate is
 * parsed when a server's chain first names it. OpenSSL still does all the verifying. */
#pragma once

#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdio.h>

/* Makes `context` trust the PEM certificates in `file`, for as long as the process lasts. Fails for
 * want of memory. */
bool trusted_load(SSL_CTX *context, FILE *file);
