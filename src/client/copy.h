/* Copies a file or a folder between the host and a session. These calls block. They touch nothing
 * of the host's but what is beneath the descriptor that they are given. */
#pragma once

#include "client/http_peer.h"

/* Copies `fd` into the folder `to` under `name`, or if that is no folder, as `to`. Files get
 * `labels` beside their own. */
int copy_in(const struct http_peer *peer, int fd, const char *name, const char *to, unsigned labels,
            struct error *err);

struct copy_out {
    const struct http_peer *peer;
    uint64_t room; /* in bytes, for all that is still to come */
    /* Asks what the sandbox holds now. The guest has no say in that. */
    int (*read_labels)(const struct http_peer *peer, unsigned *ret_labels, struct error *err);
};

/* Copies `from` to `name` in `folder`. Only regular files and folders come out, and nothing that
 * the host's tools would obey; it says what it leaves out. */
int copy_out(struct copy_out *copy, const char *from, int folder, const char *name,
             struct error *err);
