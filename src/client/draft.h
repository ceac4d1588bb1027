/* How a file that comes from a guest is written on the host.
 *
 * It has no execute bit, and no name until it is whole, so that even SIGKILL leaves nothing of it.
 * It then replaces whatever had its name, and never writes through a link.
 */
#pragma once

#include "base/error.h"

#include <sys/stat.h>

struct draft {
    int fd;     /* for the contents */
    int dir_fd; /* the caller's */
    /* Its name before a rename, and from the start where a file cannot be made without one: on some
     * file systems, and in a confined process on a kernel without Landlock. */
    char temporary[32];
    bool is_named;
};

#define AUTO_DRAFT(name) AUTO(draft_done) struct draft name = {.fd = -1}

int draft_open(struct draft *draft, int dir_fd, struct error *err);
/* `name` is one part of a path. */
int draft_publish(struct draft *draft, const char *name, struct error *err);
/* Removes one that has not been published. */
void draft_done(struct draft *draft);

/* Whether `name` is still, untouched, the file that had `written` when it was published. */
bool draft_is_still(int dir_fd, const char *name, const struct stat *written);
