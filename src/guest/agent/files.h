/* Inputs in and artifacts out. Both work on the current directory, in a child of the agent. */
#pragma once

#include "base/error.h"

struct files_place {
    /* Unpacking notes each input here, and packing leaves out those that are still as noted. Or -1.
     */
    int ledger_fd;
    /* The same folder without what shows through from the image or the host; -1 if nothing does. */
    int own_fd;
    /* An inotify instance, for a run's ledger or a session's survey, and a file for that survey's
     * notes. Or -1. */
    int watch_fd, memory_fd;
    /* Inputs are noted with the sums of their contents, since nothing else would show a change. */
    bool needs_sums;
};

bool files_shows_through(const struct files_place *place, const char *path);

int files_unpack(FILE *stream, const struct files_place *place, struct error *err);
int files_pack(FILE *stream, const struct files_place *place, uint64_t max_files,
               uint64_t max_bytes, struct error *err);
