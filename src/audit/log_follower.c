#include "audit/log_follower.h"

#include "audit/sandbox_log.h"
#include "base/clock.h"

#include <poll.h>

#define LOOK_EVERY_MS 1000
#define LATE_RESULTS_MS 200 /* of the commands that an end has cut short */

/* Its writer may have been killed, or the disk may be full. */
static bool has_ended_silently(struct log_follower *follower)
{
    struct sandbox_log_info info;
    struct error ignored;
    AUTO_LOG(log);

    if (follower->looked_ms && clock_ms() < follower->looked_ms + LOOK_EVERY_MS)
        return false;
    follower->looked_ms = clock_ms();
    return sandbox_log_open(&log, follower->home, follower->id, NULL, &info, &ignored) == 0 &&
           info.has_ended;
}

bool log_follower_goes_on(struct log_follower *follower)
{
    bool was_live = follower->looked_ms != 0;
    struct stat file;

    if (fstat(follower->reader->fd, &file) < 0 || file.st_nlink == 0)
        return false;
    if (!log_is_sandbox_id(follower->id))
        return true;
    if (!follower->reader->has_ended && !has_ended_silently(follower))
        return true;
    if (was_live)
        poll(NULL, 0, LATE_RESULTS_MS);
    return false;
}
