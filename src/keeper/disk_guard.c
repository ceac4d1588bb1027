#include "keeper/disk_guard.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/reserve.h"
#include "wire/protocol.h"

#include <sys/stat.h>

#define USUAL_WAIT_MS 1000
#define SHORT_WAIT_MS 100
#define LITTLE_BYTES (4 * GIB)

/* Space that is really taken, and is given up if something else fills the disk all at once. What
 * the guests have been told is written then still has somewhere to go. */
#define CUSHION "reserve"
#define CUSHION_BYTES (32 * MIB)

static void tend_cushion(const struct home *home, const struct disk_space *space)
{
    if (space->free_bytes < space->reserve_bytes / 4) {
        unlinkat(home->fd, CUSHION, 0);
    } else if (space->free_bytes > 2 * space->reserve_bytes) {
        AUTO_CLOSE int fd =
            openat(home->fd, CUSHION, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd >= 0)
            fallocate(fd, 0, 0, (off_t)MIN(CUSHION_BYTES, space->reserve_bytes / 4));
    }
}

void disk_guard_init(struct disk_guard *guard, const struct home *home, struct relay_link *link,
                     int file_fd, uint64_t disk_bytes, bool was_running)
{
    /* A restored guest has been told something, and nobody knows what. */
    *guard = (struct disk_guard){home, link, file_fd, disk_bytes,
                                 .capacity_bytes = was_running ? UINT64_MAX : disk_bytes};
}

/* The guest's own writes leave its capacity as it was, since they move space from the host's free
 * part to its file. So one guest alone cannot outrun this, however fast it is. */
static void tell_guest(struct disk_guard *guard, uint64_t taken_bytes, uint64_t room_bytes)
{
    uint64_t capacity = room_bytes ? MIN(taken_bytes + room_bytes, guard->disk_bytes) : 0;
    uint64_t change = MAX(capacity, guard->capacity_bytes) - MIN(capacity, guard->capacity_bytes);
    bool has_freed = capacity < guard->disk_bytes && taken_bytes < guard->taken_bytes;
    AUTO_BUFFER struct buffer body = {0};
    struct error ignored;

    guard->taken_bytes = taken_bytes;
    if (change <= room_bytes / 64 && !has_freed && (change == 0 || capacity < guard->disk_bytes))
        return;
    guard->capacity_bytes = capacity;
    buffer_put_u64(&body, capacity < guard->disk_bytes ? capacity : UINT64_MAX);
    relay_link_tell(guard->link, MSG_CAPACITY, 0, &body, &ignored);
}

uint64_t disk_guard_advance(struct disk_guard *guard)
{
    struct disk_space space;
    struct stat file;

    if (!guard->home)
        return NO_DEADLINE;
    if (clock_ms() < guard->next_ms)
        return guard->next_ms;
    guard->next_ms = clock_ms() + SHORT_WAIT_MS;
    if (fstat(guard->file_fd, &file) < 0 || reserve_measure(guard->home, &space) < 0)
        return guard->next_ms;

    uint64_t room_bytes = space.free_bytes - MIN(space.free_bytes, space.reserve_bytes / 2);
    tend_cushion(guard->home, &space);
    tell_guest(guard, (uint64_t)file.st_blocks * S_BLKSIZE, room_bytes);
    if (room_bytes > LITTLE_BYTES)
        guard->next_ms = clock_ms() + USUAL_WAIT_MS;
    return guard->next_ms;
}
