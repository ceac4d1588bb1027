/* Landlock's system calls, across its versions. Each returns -1 and sets errno on failure. */
#pragma once

#include "base/util.h"

#include <linux/landlock.h>
#include <sys/syscall.h>

/* From versions that are newer than the oldest headers we build with. */
#define LANDLOCK_TRUNCATE (UINT64_C(1) << 14) /* version 3 */
#define LANDLOCK_SOCKETS_AND_SIGNALS 3        /* version 6 */

#define LANDLOCK_WRITE_CONTENTS (LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_TRUNCATE)
#define LANDLOCK_CHANGE                                                                         \
    (LANDLOCK_WRITE_CONTENTS | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE | \
     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK | \
     LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER)
#define LANDLOCK_MAKE_DEVICE (LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK)

/* 0 if the kernel has no Landlock, or only its first version, which would forbid every rename
 * between folders. */
static inline int landlock_version(void)
{
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

    if (version < 0 && errno != ENOSYS && errno != EOPNOTSUPP)
        return -1;
    return version < 2 ? 0 : (int)version;
}

/* Those of `access` that this version has. */
static inline uint64_t landlock_known(int version, uint64_t access)
{
    return version < 3 ? access & ~LANDLOCK_TRUNCATE : access;
}

/* Returns a ruleset that denies `handled`, and, if it can, signals and connections to abstract
 * sockets that would leave the confined processes. */
static inline int landlock_create(int version, uint64_t handled)
{
    const struct {
        uint64_t handled_fs, handled_net, scoped;
    } rules = {handled, 0, version < 6 ? 0 : LANDLOCK_SOCKETS_AND_SIGNALS};

    return (int)syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0);
}

static inline int landlock_allow(int ruleset_fd, int fd, uint64_t access)
{
    const struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};

    return (int)syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}
