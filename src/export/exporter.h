/* One kind of receiver for what happens on a server. A process serves one receiver, on two threads:
 * the first reads the server's events, and the second may wait on the receiver for as long as that
 * takes. */
#pragma once

#include "base/error.h"

struct exporter {
    const char *option; /* of `cloche serve`, which gives the URL */
    /* Before the process is confined, and so forgets its environment. */
    int (*init)(const char *url, struct error *err);
    /* Gets one event's line, without its line break. Must not block. */
    void (*take)(const char *line, size_t len);
    /* The second thread. It never returns. */
    void *(*deliver)(void *unused);
    /* Whether it has nothing left to deliver; or NULL. */
    bool (*is_idle)(void);
};

extern const struct exporter exporter_otlp, exporter_webhook;
