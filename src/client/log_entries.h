/* The entries that a sandbox leaves in its task's log, wherever it is run from. Each returns the
 * fields for journal_add(). */
#pragma once

#include "audit/log.h"
#include "client/sandbox.h"

#define TRAIL_TEXT_BYTES (64 * KIB)

json_t *trail_sandbox(const struct sandbox_spec *spec, const struct sandbox *sandbox);
json_t *trail_file(const char *path, uint64_t size, const struct digest_hex *sha256,
                   unsigned labels);
/* Finishes the digest. */
json_t *trail_bytes(struct digest *digest);
/* Sets `key` to the start of the text, and "cut" if there is more. */
void trail_set_text(json_t *fields, const char *key, const char *text, size_t len);
