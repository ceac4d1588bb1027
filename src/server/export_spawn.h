/* The server's hold on its cloche-export processes, one for each receiver. */
#pragma once

#include "base/error.h"

enum export_kind {
    EXPORT_OTLP,
    EXPORT_WEBHOOK,
    EXPORT_KIND_COUNT,
};

struct exports {
    struct {
        int link_fd, pidfd;
    } processes[EXPORT_KIND_COUNT];
    size_t count;
};

/* Returns once they are reading the API's events. A URL is NULL where the operator gave none.
 * Needs exports_stop() whatever it returns. */
int exports_start(struct exports *exports, const char *const urls[EXPORT_KIND_COUNT],
                  struct error *err);
/* After the API has stopped. Gives them a few seconds to send what is left. */
void exports_stop(struct exports *exports);
