/* Where Cloche keeps its state and finds its own files. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <sys/stat.h>

/* With these, a command uses another host's server: see client/remote_server.h. */
#define URL_VARIABLE "CLOCHE_URL"
#define KEY_VARIABLE "CLOCHE_KEY"
#define NOT_WITH_URL                                                                  \
    ", so it does not work through " URL_VARIABLE "; do it on the server's host, or " \
    "unset " URL_VARIABLE " and " KEY_VARIABLE " to work on this one"

/* The state folder: $CLOCHE_HOME, else $XDG_STATE_HOME/cloche, else ~/.local/state/cloche. */
struct home {
    int fd;
    char path[PATH_MAX];
    bool is_temporary;
};

#define AUTO_HOME AUTO(home_close)

/* Creates the folder if need be. Refuses one that another user could tamper with, and fails while
 * $CLOCHE_URL is set, so that no command works on this host by mistake. */
int home_open(struct home *home, struct error *err);
/* For a command that has no state folder: a folder of the user's own in $TMPDIR, for its work. */
int home_open_temporary(struct home *home, struct error *err);
/* Lets is_state_folder() know the one that such a user may have all the same. */
void home_note_unused(void);
void home_close(struct home *home);
/* Returns a descriptor of a private folder inside the state folder, created if need be. */
int home_open_dir(const struct home *home, const char *name, struct error *err);

/* Whether that is the state folder which this process or its parent has opened. It holds keys, so
 * a walk that copies into a guest must ask this of each entry. */
bool is_state_folder(const struct stat *info);

/* The path of `name` beside the running program. Fails if there is no such file. */
int helper_path(const char *name, char path[PATH_MAX], struct error *err);
