/* Reading a receipt, for the commands that take one. None shows or runs what has not been verified.
 */
#pragma once

#include "cli/args.h"

#define RECEIPT_KEY_OPTION                                                        \
    {                                                                             \
        "--key", "FILE", "The signer's public key (default: this installation's)" \
    }

/* `key_path` may be NULL. -EBADMSG if it does not verify. */
int receipts_load(const char *path, const char *key_path, json_t **ret_predicate,
                  struct error *err);
/* The same, but it first confines this process, since anyone may have written the files. Unless
 * `log_path` is NULL, that log must begin with all that was signed. */
int receipts_verify(const char *path, const char *key_path, const char *log_path,
                    json_t **ret_predicate, struct error *err);
