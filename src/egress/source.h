/* Reads a secret from where the policy says that it is. No error quotes what was read. */
#pragma once

#include "policy/policy.h"

#include <time.h>

enum {
    SOURCE_VALUE,
    SOURCE_KEY_ID, /* this and the session token go with AWS's secret key */
    SOURCE_TOKEN,
    SOURCE_KEY_COUNT,
};

extern const char *const source_key_names[SOURCE_KEY_COUNT];

struct source {
    json_t *keys; /* in AWS's credential_process format; a lone value is SecretAccessKey */
    time_t refresh_at, expires_at; /* 0 if never */
};

/* Makes `keys` current. A file is read each time, and a command is run again before its keys
 * expire. */
int source_refresh(struct source *source, const struct secret *secret, struct error *err);
void source_done(struct source *source);

/* Reads each of the policy's secrets and keeps none, so that a fault shows before any work. */
int source_check_all(const struct policy *policy, struct error *err);

/* Refuses `keys` that the proxy could not send, or could not mask. */
int source_check_keys(const struct secret *secret, const struct source *fresh, struct error *err);

/* "" if there is no such key. */
const char *source_get(const struct source *source, const char *key);
