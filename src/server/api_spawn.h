/* The server's hold on cloche-api, its monitor, its exporters and a node's link to the store. */
#pragma once

#include "base/paths.h"
#include "server/api_bounds.h"
#include "server/export_spawn.h"

#include <sys/types.h>

struct api_order {
    json_t *settings;               /* for the API itself */
    struct api_bounds bounds;       /* for its monitor, but without the store */
    const char *cluster_file;       /* or NULL */
    const char *const *export_urls; /* by enum export_kind */
};

struct api_process {
    const struct home *home;
    int pidfd, monitor_pidfd; /* each is readable once that process has ended */
    struct store store;
    struct exports exports;
    uint32_t port;
};

/* Returns once it is listening. Needs api_stop() whatever it returns. */
int api_start(struct api_process *process, const struct home *home, const struct api_order *order,
              struct error *err);
/* Waits until it has finished what it was changing. */
void api_stop(struct api_process *process);
