/* What a guest has in a secret's place, and the variables that bring it that and the proxy's
 * authority. */
#pragma once

#include "egress/keyring.h"

#include <jansson.h>

#define PLACEHOLDER_PREFIX "cloche-placeholder-"
#define PLACEHOLDER_DIGITS 32

struct placeholder {
    char text[sizeof(PLACEHOLDER_PREFIX) + PLACEHOLDER_DIGITS];
};

/* Secrets of one name share it. It does not give the seed away. */
struct placeholder placeholder_of(const char *seed, const char *name);

/* Sets, in an object of variables, those that hold the placeholder of the secret of that name. */
void placeholder_set_variables(json_t *variables, const char *seed, const char *name);

enum trust {
    TRUST_NONE,
    /* A rule may come later, and running programs will not look again. So the guest gets the
     * authority, but only the variables that override none of a program's own settings. */
    TRUST_AHEAD,
    TRUST_NEEDED, /* the proxy ends TLS for some host */
};

/* Sets the variables by which programs with their own list of authorities take the system's. It
 * leaves out Java's, which the agent must join to the user's. */
void placeholder_set_trust(json_t *variables, enum trust trust, bool is_session);
