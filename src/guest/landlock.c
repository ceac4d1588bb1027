#include "guest/landlock.h"

#include "wire/protocol.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/syscall.h>

/* From Landlock versions that are newer than the oldest headers we build with. */
#define ACCESS_TRUNCATE (UINT64_C(1) << 14) /* version 3 */
#define SCOPE_SOCKETS_AND_SIGNALS 3         /* version 6 */

struct ruleset {
    uint64_t handled_fs;
    uint64_t handled_net;
    uint64_t scoped;
};

#define ACCESS_DEVICE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_CHANGE                                                                           \
    (ACCESS_DEVICE | LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |           \
     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK | \
     LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER)
#define ACCESS_NEVER (LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK)

static int allow(int ruleset_fd, const char *path, uint64_t access, struct error *err)
{
    AUTO_CLOSE int dir = open(path, O_PATH | O_CLOEXEC);
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = dir};

    if (dir < 0 ||
        syscall(SYS_landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        return err_sys(err, "add %s to the Landlock ruleset", path);
    return 0;
}

int landlock_build(bool writable, int *ret_fd, struct error *err)
{
    static const char *const scratch_dirs[] = {GUEST_HOME, "/tmp", "/var/tmp", "/dev/shm"};

    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 0 && errno != ENOSYS && errno != EOPNOTSUPP)
        return err_sys(err, "ask for Landlock's version");
    if (version < 2)
        return 0;

    struct ruleset rules = {
        .handled_fs = (ACCESS_CHANGE | ACCESS_NEVER) & ~(version < 3 ? ACCESS_TRUNCATE : 0),
        .scoped = version < 6 ? 0 : SCOPE_SOCKETS_AND_SIGNALS,
    };
    AUTO_CLOSE int fd = (int)syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0);
    if (fd < 0)
        return err_sys(err, "create a Landlock ruleset");

    uint64_t change = ACCESS_CHANGE & rules.handled_fs;
    int r = writable ? allow(fd, "/", change, err)
                     : allow(fd, "/dev", ACCESS_DEVICE & rules.handled_fs, err);
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(scratch_dirs); i++)
        r = allow(fd, scratch_dirs[i], change, err);
    if (r == 0)
        *ret_fd = take_fd(&fd);
    return r;
}
