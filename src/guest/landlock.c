#include "guest/landlock.h"

#include "jail/landlock_abi.h"
#include "wire/protocol.h"

#include <fcntl.h>

static int allow(int ruleset_fd, const char *path, uint64_t access, struct error *err)
{
    AUTO_CLOSE int dir = open(path, O_PATH | O_CLOEXEC);

    if (dir < 0 || landlock_allow(ruleset_fd, dir, access) < 0)
        return err_sys(err, "add %s to the Landlock ruleset", path);
    return 0;
}

int landlock_build(bool writable, int *ret_fd, struct error *err)
{
    static const char *const scratch_dirs[] = {GUEST_HOME, "/tmp", "/var/tmp", "/dev/shm"};

    int version = landlock_version();
    if (version <= 0)
        return version < 0 ? err_sys(err, "ask for Landlock's version") : 0;

    uint64_t change = landlock_known(version, LANDLOCK_CHANGE);
    AUTO_CLOSE int fd = landlock_create(version, change | LANDLOCK_MAKE_DEVICE);
    if (fd < 0)
        return err_sys(err, "create a Landlock ruleset");

    int r = writable ? allow(fd, "/", change, err)
                     : allow(fd, "/dev", change & LANDLOCK_WRITE_CONTENTS, err);
    for (size_t i = 0; r == 0 && i < ARRAY_LEN(scratch_dirs); i++)
        r = allow(fd, scratch_dirs[i], change, err);
    if (r == 0)
        *ret_fd = take_fd(&fd);
    return r;
}
