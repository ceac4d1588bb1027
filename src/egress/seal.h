/* Seals small documents with the state folder's key, so that a process which cannot read that key
 * can keep them, but can neither read, change nor forge them.
 *
 * A seal is one line of ASCII: "v1.", the key's id, "." and the base64 of a salt, the encrypted
 * document and its tag. It opens only for the purpose and the binding that it was made with.
 */
#pragma once

#include "base/buffer.h"
#include "base/paths.h"

#define SEAL_KEY_FILE "secrets-key-v1" /* 64 hexadecimal digits */
#define SEAL_MAX_BYTES (64 * KIB)      /* of a document */

/* The monitor makes seals of the last purpose for the API, and of no other. */
#define SEAL_FOR_SECRET "secret" /* an operator's definition of a secret */
#define SEAL_FOR_MOUNTS "mounts"
#define SEAL_FOR_VALUE "value" /* what a client gave the API, bound to its owner */

/* Makes the key if there is none. `binding` may be "". The caller frees the text. */
int seal_make(const struct home *home, const char *purpose, const char *binding,
              const struct buffer *document, char **ret_text, struct error *err);

/* Appends the document. -ENOKEY means that this host has no key or another one, and -EBADMSG that
 * the seal is damaged or was made for something else. */
int seal_open(const struct home *home, const char *purpose, const char *binding, const char *text,
              struct buffer *document, struct error *err);

/* Seals a stored secret's value or a header's, as SEAL_FOR_VALUE. A confined process has its
 * monitor do that. Check the value first. */
int seal_value(const struct home *home, const char *owner, const char *value, char **ret_text,
               struct error *err);
