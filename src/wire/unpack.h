/* What the host and cloche-unpack agree on. Its arguments are an action, and that action's own:
 *
 *     tar                       applies an image's layer, whiteouts and all
 *     decompress                writes UNPACK_PLAIN if its input is compressed, and else nothing
 *     layer                     applies what a build step has changed (wire/layer.h)
 *     copy TO RULES OWNER MODE  puts the files of such a stream in TO, as COPY and ADD do
 *     folder PATH OWNER         makes that folder and those above it, where they are missing
 *     prepare                   makes the places for what a sandbox mounts
 *     accounts [PATH]           adds `root` and `user` if need be, and gives login shells PATH
 *     workdir PATH              gives that folder to `user`
 *     volume PATH OWNER         creates that folder, unless something is there
 *     sdk-begin                 prepares an image for an SDK's steps; its input is cloche-sudo
 *     sdk-user NAME             adds that account
 *     sdk-finish                ends an SDK's build, and removes all that is in /tmp
 *     restore                   unpacks an archive from a cluster's store. It has no budget
 *
 * RULES is a mask of enum copy_rules, in decimal. OWNER is USER[:GROUP], and MODE is as for chmod.
 * For `copy` either may be "", to keep what the stream has.
 */
#pragma once

#include <stdint.h>

#define UNPACK_PROGRAM "cloche-unpack"
#define UNPACK_ROOT "image" /* in its jail */
#define UNPACK_PLAIN "plain"
#define UNPACK_DATA_FD 3
#define UNPACK_BUDGET_FD 4 /* a file that holds a struct unpack_budget, which it lowers */
/* `restore` gives this id to what had none of a jail's, and so was the host's own. */
#define UNPACK_HOST_ID 65535

enum copy_rules {
    COPY_ONE_FILE = 1,       /* the stream has one file, which becomes TO unless that is a folder */
    COPY_NO_LINKS = 2,       /* as COPY --link: what is in the way is replaced, and not followed */
    COPY_SPARES_FOLDERS = 4, /* those that are there keep their owners and modes */
};

/* The name of a record's attribute: `copy` unpacks that file if it is a tar archive. */
#define COPY_MAY_BE_ARCHIVE "archive"

/* A hole counts for this fraction of its size, which is about what it takes on a microVM's disk. */
#define UNPACK_HOLE_RATIO 256

/* For all of an image's layers together. */
struct unpack_budget {
    uint64_t bytes, entries;
    /* What the host is to tell the user: programs that lost capabilities, which no guest has. */
    struct unpack_weakened {
        uint64_t count, capabilities;
        char first_path[200];
    } weakened;
};
