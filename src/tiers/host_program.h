/* Running one of the host's own programs, with its libraries, in a jail. */
#pragma once

#include "tiers/guest_tools.h"

/* Looks only beneath /usr, which is all that the jail will have. `package` is for the error. */
int host_program_find(const char *name, const char *package, char path[PATH_MAX],
                      struct error *err);

/* Begins a jail's mounts: an empty root with the host's /usr, read-only, and a minimal /dev. */
void host_program_mount(struct mount_list *list);

struct unpacker_jail {
    struct jail_spec spec; /* the caller adds the arguments and the descriptors */
    struct mount_list mounts;
    char program[PATH_MAX];
};

/* The jail of cloche-unpack (wire/unpack.h), which can write only in `folder`. */
int host_program_unpacker(const char *folder, struct unpacker_jail *jail, struct error *err);
