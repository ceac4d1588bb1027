/* The installation's Ed25519 key, and DSSE envelopes with one signature. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "base/paths.h"

#include <nettle/eddsa.h>

#define ENVELOPE_MAX_BYTES (128 * MIB)

#define SIGNING_KEY_FILE "receipt-key-v1.pem" /* the private key, and then the public one */

struct public_key {
    uint8_t bytes[ED25519_KEY_SIZE];
};

/* The installation's. Unless it `creates` one, there being none yet is an error. */
int signing_own_key(const struct home *home, bool creates, struct public_key *ret,
                    struct error *err);
/* PEM, as OpenSSL writes it. */
int signing_read_key(const char *path, struct public_key *ret, struct error *err);
int signing_parse_key(const char *text, const char *name, struct public_key *ret,
                      struct error *err);
void signing_put_key(struct buffer *out, const struct public_key *key);
/* The SHA-256 of its DER. */
struct digest_hex signing_key_id(const struct public_key *key);

int signing_sign(const struct home *home, const char *type, const char *payload,
                 struct buffer *envelope, struct error *err);
/* -EBADMSG for anything but an envelope of this type, signed by this key. */
int signing_open(const struct buffer *envelope, const char *type, const struct public_key *key,
                 struct buffer *payload, struct error *err);
