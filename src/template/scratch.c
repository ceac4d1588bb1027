#include "template/scratch.h"

#include "base/io.h"
#include "base/walk.h"

#include <sys/file.h>

#define PREFIX ".scratch-"
#define DIGITS 16
#define ATTEMPTS 20
#define RETRY_US 100000

int scratch_create(const struct home *home, struct scratch *scratch, struct error *err)
{
    AUTO_CLOSE int images = home_open_dir(home, "images", err);

    *scratch = (struct scratch){.fd = -1, .name = PREFIX};
    if (images < 0)
        return images;
    /* A collection may take the new folder for an abandoned one before we have locked it. */
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        if (random_hex(scratch->name + strlen(PREFIX), DIGITS + 1) < 0 ||
            path_format(scratch->path, "%s/images/%s", home->path, scratch->name) < 0 ||
            mkdirat(images, scratch->name, 0700) < 0)
            break;
        scratch->fd = open_dir_at(images, scratch->name);
        if (flock(scratch->fd, LOCK_SH) == 0 && faccessat(images, scratch->name, F_OK, 0) == 0)
            return 0;
        close_fd(&scratch->fd);
    }
    return err_sys(err, "create a folder in %s/images", home->path);
}

void scratch_done(struct scratch *scratch)
{
    struct error ignored;

    /* A process that has just been killed may still be writing there. */
    for (int attempt = 0; scratch->fd >= 0 && attempt < ATTEMPTS; attempt++) {
        if (remove_tree(AT_FDCWD, scratch->path, &ignored) == 0)
            break;
        usleep(RETRY_US);
    }
    close_fd(&scratch->fd);
}

static int remove_if_abandoned(void *context, const struct walk_entry *entry, struct error *err)
{
    AUTO_CLOSE int fd =
        str_starts(entry->name, PREFIX) ? open_dir_at(entry->dir_fd, entry->name) : -1;

    (void)context;
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        remove_tree(entry->dir_fd, entry->name, err);
    return 0;
}

void scratch_sweep(const struct home *home)
{
    AUTO_CLOSE int images = open_dir_at(home->fd, "images");
    struct error ignored;

    if (images >= 0)
        walk_dir(images, remove_if_abandoned, NULL, &ignored);
}
