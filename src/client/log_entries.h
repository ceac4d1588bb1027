/* The entries that a sandbox leaves in its task's log, wherever it is run from. Each returns the
 * fields for log_add(). */
#pragma once

#include "audit/log.h"
#include "client/sandbox.h"

#define LOG_ENTRY_TEXT_BYTES (64 * KIB)

json_t *log_entry_sandbox(const struct sandbox_spec *spec, const struct sandbox *sandbox);
json_t *log_entry_file(const char *path, uint64_t size, const struct digest_hex *sha256,
                       unsigned labels);
/* Finishes the digest. */
json_t *log_entry_bytes(struct digest *digest);
/* Sets `key` to the start of the text, and "cut" if there is more. */
void log_entry_set_text(json_t *fields, const char *key, const char *text, size_t len);
