/* The server's hold on cloche-api. */
#pragma once

#include "base/json.h"

#include <sys/types.h>

struct api_process {
    pid_t pid;
    int fd; /* hangs up when it ends */
    uint32_t port;
};

/* Returns once it is listening. Needs api_stop() whatever it returns. */
int api_start(struct api_process *process, const json_t *settings, struct error *err);
/* Waits until it has finished what it was changing. */
void api_stop(struct api_process *process);
