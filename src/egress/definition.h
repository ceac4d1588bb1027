/* An operator's secret in the form that outlasts the operator's command: its name, its host, its
 * source, and for a variable the value. Sealed, it can pass through the API, which cannot make root
 * read anything else or send the secret elsewhere. */
#pragma once

#include "base/buffer.h"
#include "base/paths.h"
#include "policy/policy.h"

/* Whether it names a stored secret, or only a variable of its own name that is not set here. */
bool definition_is_stored(const struct secret *secret, const json_t *entry);

/* Appends {"secret": its entry in the policy, "seal": TEXT} to `sealed` for each of the policy's
 * secrets. One that needs a stored value in the keyring also has "stored": NAME. That includes one
 * whose own variable is not set. Reads the caller's variables and files, and runs its commands, so
 * that a fault shows now. */
int definition_seal_all(const struct home *home, const struct policy *policy, json_t *sealed,
                        struct error *err);

/* For the API: has its monitor seal `entry`, one of the "secrets" of that task's grant, and appends
 * the same object to `sealed`. A variable is the server's, and must be set. */
int definition_ask_granted(const char *task, json_t *entry, json_t *sealed, struct error *err);
/* The same for an `entry` whose value is a client's own: these `keys`, as in struct source, or if
 * they are NULL a stored one. `secret` is what the entry says. */
int definition_ask_own(struct secret secret, json_t *keys, json_t *entry, json_t *sealed,
                       struct error *err);

/* The rest is for the monitor and cloche-secrets. */

/* Its strings point into `bytes`. */
struct definition {
    struct secret secret;
    const char *folder; /* in which its command runs, or "" */
    json_t *command;
    json_t *keys; /* what its variables held, as in struct source; or NULL */
    struct buffer bytes;
};

/* Only what the policy says of it. */
void definition_put(struct buffer *out, const struct secret *secret);
/* Reads `bytes`. Needs definition_done() whatever it returns. */
int definition_parse(struct definition *definition, struct error *err);
void definition_done(struct definition *definition);

/* Reads the secret's source, as definition_seal_all() does. The caller frees the text. */
int definition_seal(const struct home *home, const struct secret *secret, char **ret_text,
                    struct error *err);
