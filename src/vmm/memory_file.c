#include "vmm/memory_file.h"

#include "base/io.h"

#include <sys/mman.h>

static bool is_zero(const uint8_t *page)
{
    static const uint8_t zero[PAGE_BYTES];

    return memcmp(page, zero, PAGE_BYTES) == 0;
}

void extents_done(struct extents *extents)
{
    free(extents->items);
    *extents = (struct extents){0};
}

/* Widens the last extent if it adjoins, or if there may be no more. */
static void cover(struct extents *extents, uint64_t start, uint64_t end)
{
    struct extent *last = extents->count ? &extents->items[extents->count - 1] : NULL;

    start -= start % HUGE_PAGE_BYTES;
    if (!last || (start > last->offset + last->size && extents->count < EXTENTS_MAX)) {
        last = &extents->items[extents->count++];
        last->offset = start;
    }
    last->size = roundup(end, HUGE_PAGE_BYTES) - last->offset;
}

int memory_file_save(const struct memory *memory, int fd, struct extents *extents,
                     struct error *err)
{
    extents->items = calloc(EXTENTS_MAX, sizeof(*extents->items));
    if (!extents->items || ftruncate(fd, (off_t)memory->size) < 0)
        return err_sys(err, "create the memory file");

    for (uint64_t start = 0, end; start < memory->size; start = end + PAGE_BYTES) {
        for (end = start; end < memory->size && !is_zero(memory->base + end);)
            end += PAGE_BYTES;
        if (end == start)
            continue;
        if (write_all_at(fd, memory->base + start, end - start, start) < 0)
            return err_sys(err, "write the memory file");
        cover(extents, start, end);
    }
    return 0;
}

int memory_file_find_extents(const struct memory *memory, int fd, struct extents *extents,
                             struct error *err)
{
    extents->items = calloc(EXTENTS_MAX, sizeof(*extents->items));
    if (!extents->items)
        return err_set(err, -ENOMEM, "out of memory");

    for (uint64_t next = 0; next < memory->size;) {
        off_t start = lseek(fd, (off_t)next, SEEK_DATA);
        if (start < 0 && errno == ENXIO)
            break;
        off_t end = start < 0 ? -1 : lseek(fd, start, SEEK_HOLE);
        if (end < 0)
            return err_sys(err, "find the memory file's holes");
        cover(extents, (uint64_t)start, (uint64_t)end);
        next = roundup((uint64_t)end, HUGE_PAGE_BYTES);
    }
    return 0;
}

int memory_file_map(const struct memory *memory, int fd, const struct extents *extents,
                    struct error *err)
{
    if (lseek(fd, 0, SEEK_END) != (off_t)memory->size)
        return err_set(err, -EBADMSG, "the snapshot's memory file has the wrong size");

    /* Between the extents the RAM stays anonymous. Writing to a hole in the file would cost a page
     * of zeros in the cache as well as the copy, and rule out huge pages. */
    for (const struct extent *extent = extents->items; extent < extents->items + extents->count;
         extent++) {
        if (mmap(memory->base + extent->offset, extent->size, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd, (off_t)extent->offset) == MAP_FAILED)
            return err_sys(err, "map the snapshot's memory");
    }
    return 0;
}
