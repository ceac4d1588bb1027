/* ADD's URLs and git repositories. fetch.py gets them, in a sandbox from `base` that has the
 * build's network, and keeps them as a cache mount. */
#pragma once

#include "build/step_input.h"

struct remote {
    json_t *order; /* for fetch.py */
    json_t *sources;
};

/* Nothing is fetched yet. `remote` must last as long as `input`, whose sources this sets. */
int remote_find(struct remote *remote, struct step_input *input, struct progress *progress,
                const char *url, struct error *err);
void remote_done(struct remote *remote);
