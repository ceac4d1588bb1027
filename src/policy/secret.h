/* A credential that the proxy puts in place of a placeholder, in requests to one host. */
#pragma once

#include "policy/rule.h"

#include <jansson.h>

/* A value is overwritten wherever a response has it, and a shorter one could be ordinary data. */
#define SECRET_MIN_BYTES 12
#define SECRET_MAX_BYTES (16 * KIB)

enum secret_source {
    SECRET_FROM_ENV,
    SECRET_FROM_FILE,
    SECRET_FROM_COMMAND,
    SECRET_FROM_STORE, /* the server's, by way of a keyring */
};

struct secret {
    const char *name;     /* of the variable in the guest */
    struct rule where;    /* its hosts and ports */
    bool signs;           /* AWS keys: the proxy signs with them, and never sends the secret one */
    bool is_cloches_own;  /* it is for the store, and no proxy has to mask it */
    bool plaintext;       /* it may travel without TLS */
    uint64_t lifetime_ms; /* from the sandbox's creation; UINT64_MAX unless the policy gives one */
    enum secret_source source;
    const char *origin;    /* the host's variable, the file, or the stored secret */
    const json_t *command; /* an array of strings */
};

/* Sets `where` and `plaintext`. The secret keeps the text. */
int secret_set_host(struct secret *secret, const char *text, struct error *err);
/* Refuses a value that no header could hold, or that could not be masked. No error quotes it. */
int secret_check_value(const char *value, size_t len, struct error *err);
/* The same, for a part of a credential that is not masked. */
int secret_check_text(const char *value, size_t len, struct error *err);
