#include "api/spool.h"

#include "base/io.h"
#include "base/reserve.h"
#include "state/storage.h"
#include "wire/monitor_link.h"

#include <sys/mman.h>

#define IN_MEMORY_BYTES (256 * KIB)
#define CHECK_EVERY_BYTES (4 * MIB)

static int move_to_disk(struct spool *spool, struct error *err)
{
    AUTO_CLOSE int fd = monitor_ask_for_fd(MONITOR_UPLOAD_CREATE, NULL, -1, err);

    if (fd < 0)
        return fd;
    if (copy_part(fd, spool->fd, 0, spool->size) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return err_sys(err, "keep the data on the server's disk");
    close_fd(&spool->fd);
    spool->fd = take_fd(&fd);
    return 0;
}

static int make_room(struct spool *spool, uint64_t new_size, struct error *err)
{
    bool spills = spool->size <= IN_MEMORY_BYTES && new_size > IN_MEMORY_BYTES;

    if (spills || new_size / CHECK_EVERY_BYTES > spool->size / CHECK_EVERY_BYTES) {
        int r = reserve_check(&this_host.home, CHECK_EVERY_BYTES, err);
        if (r < 0)
            return r;
    }
    if (spills)
        return move_to_disk(spool, err);
    if (spool->fd < 0)
        spool->fd = memfd_create("spool", MFD_CLOEXEC);
    return spool->fd < 0 ? err_sys(err, "keep the data on the server") : 0;
}

int spool_add(struct spool *spool, const void *data, size_t len, struct error *err)
{
    if (len == 0)
        return 0;
    int r = make_room(spool, spool->size + len, err);
    if (r < 0)
        return r;
    if (write_all_at(spool->fd, data, len, spool->size) < 0)
        return err_sys(err, "keep the data on the server");
    spool->size += len;
    return 0;
}

void spool_done(struct spool *spool)
{
    close_fd(&spool->fd);
    spool->size = 0;
}
