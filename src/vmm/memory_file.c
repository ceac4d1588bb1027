#include "vmm/memory_file.h"

#include "base/io.h"

#include <sys/mman.h>

static bool is_zero(const uint8_t *page)
{
    static const uint8_t zero[PAGE_BYTES];

    return memcmp(page, zero, PAGE_BYTES) == 0;
}

/* Widens the last extent if it adjoins, or if there may be no more. */
static void cover(struct state *state, uint64_t start, uint64_t end)
{
    struct extent *last = state->extent_count ? &state->extents[state->extent_count - 1] : NULL;

    start -= start % HUGE_PAGE_BYTES;
    if (!last || (start > last->offset + last->size && state->extent_count < STATE_MAX_EXTENTS)) {
        last = &state->extents[state->extent_count++];
        last->offset = start;
    }
    last->size = roundup(end, HUGE_PAGE_BYTES) - last->offset;
}

int memory_file_save(const struct memory *memory, int fd, struct state *state, struct error *err)
{
    state->extents = calloc(STATE_MAX_EXTENTS, sizeof(*state->extents));
    if (!state->extents || ftruncate(fd, (off_t)memory->size) < 0)
        return err_sys(err, "create the memory file");

    for (uint64_t start = 0, end; start < memory->size; start = end + PAGE_BYTES) {
        for (end = start; end < memory->size && !is_zero(memory->base + end);)
            end += PAGE_BYTES;
        if (end == start)
            continue;
        if (write_all_at(fd, memory->base + start, end - start, start) < 0)
            return err_sys(err, "write the memory file");
        cover(state, start, end);
    }
    return 0;
}

int memory_file_map(const struct memory *memory, int fd, const struct state *state,
                    struct error *err)
{
    if (lseek(fd, 0, SEEK_END) != (off_t)memory->size)
        return err_set(err, -EBADMSG, "the snapshot's memory file has the wrong size");

    /* Between the extents the RAM stays anonymous. Writing to a hole in the file would cost a page
     * of zeros in the cache as well as the copy, and rule out huge pages. */
    for (const struct extent *extent = state->extents;
         extent < state->extents + state->extent_count; extent++) {
        if (mmap(memory->base + extent->offset, extent->size, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, fd, (off_t)extent->offset) == MAP_FAILED)
            return err_sys(err, "map the snapshot's memory");
    }
    return 0;
}
