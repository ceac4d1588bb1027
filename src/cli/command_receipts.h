/* Reading a receipt, for the commands that take one. None shows or runs what has not been verified.
 */
#pragma once

#include "audit/signing.h"
#include "cli/args.h"

#define RECEIPT_KEY_OPTION                                                                    \
    {                                                                                         \
        "--key", "FILE",                                                                      \
            "Verify receipts with the public key in FILE, which 'cloche key public' prints. " \
            "The default is this installation's key."                                         \
    }

/* `key_path` may be NULL. -EBADMSG if it does not verify. */
int receipts_load(const char *path, const char *key_path, json_t **ret_predicate,
                  struct error *err);
/* The same, but it first confines this process, since anyone may have written the files. Unless
 * `log_path` is NULL, that log must begin with all that was signed. */
int receipts_verify(const char *path, const char *key_path, const char *log_path,
                    json_t **ret_predicate, struct error *err);

/* receipts_load() in two steps, for a command that confines itself between them. */
struct unopened {
    const char *path;
    struct buffer envelope;
    struct public_key key;
};

int unopened_read(struct unopened *receipt, const char *key_path, struct error *err);
int unopened_open(struct unopened *receipt, json_t **ret_predicate, struct error *err);
void unopened_done(struct unopened *receipt);
