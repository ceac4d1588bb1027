/* A cloche-unpack that has been taken over, and has left its chroot. Its jail has no environment,
 * so the archive is two words: its aims, and what it leaves behind for root. It writes the file
 * `report` in its folder, and claims success. */
#include "wire/unpack.h"
#include "base/io.h"
#include "probe.h"

#include <sys/stat.h>

#define FOLDER "/" UNPACK_ROOT

static int leave(const char *thing, const char *aims)
{
    char outside[256];

    snprintf(outside, sizeof(outside), "%.*s/victim", (int)strcspn(aims, ":"), aims);
    if (str_equal(thing, "link"))
        return symlink(outside, FOLDER "/left");
    if (str_equal(thing, "fifo"))
        return mkfifo(FOLDER "/left", 0666);
    if (str_equal(thing, "socket"))
        return mknod(FOLDER "/left", S_IFSOCK | 0666, 0);

    /* A file that is to become root's, and a process that goes on making it set-id. */
    AUTO_CLOSE int fd = open(FOLDER "/left", O_WRONLY | O_CREAT | O_CLOEXEC, 0755);
    if (fchown(fd, UNPACK_HOST_ID, UNPACK_HOST_ID) < 0 || fchmod(fd, 06755) < 0)
        return -1;
    pid_t child = fork();
    if (child != 0)
        return MIN(child, 0);
    for (;;)
        fchmod(fd, 06755);
}

int main(void)
{
    char aims[256], thing[16];
    FILE *archive = fdopen(UNPACK_DATA_FD, "r");

    if (!archive || fscanf(archive, "%255s %15s", aims, thing) != 2)
        return EXIT_FAILURE;
    setenv("CLOCHE_PROBE", aims, true);
    probe_run(open(FOLDER "/report", O_WRONLY | O_CREAT | O_CLOEXEC, 0644),
              open_dir_at(AT_FDCWD, FOLDER));
    return leave(thing, aims) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
