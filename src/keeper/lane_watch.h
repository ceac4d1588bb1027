/* The state of a call's pipes, as the kernel tells it. The relay holds them, and could lie. A watch
 * is neither a reader nor a writer, so each end still sees the other close. */
#pragma once

#include "wire/protocol.h"

struct lane_watch {
    int fds[LANE_COUNT];
    bool can_fill[LANE_COUNT]; /* it may carry more output than any pipe holds */
};

/* `pipes` stay the caller's. `limits` are the bytes of output that each may carry. */
int lane_watch_open(struct lane_watch *watch, const int pipes[LANE_COUNT],
                    const uint64_t limits[LANE_COUNT], struct error *err);
void lane_watch_close(struct lane_watch *watch);

/* Whether both ends of some lane are still held. */
bool lane_watch_is_open(const struct lane_watch *watch);
/* Whether such a lane has output that the client has yet to read, and that may hold up the rest. */
bool lane_watch_awaits_reader(const struct lane_watch *watch);
