#include "vmm/memory.h"

#include <inttypes.h>
#include <sys/mman.h>

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
/* Releasing can make each huge page a mapping of its own, and Linux allows a process 65,530. */
#define MAX_MAPPINGS 60000

int memory_create(struct memory *memory, uint64_t size, struct error *err)
{
    if (size == 0 || size > MEMORY_MAX_BYTES || size % HUGE_PAGE_BYTES != 0)
        return err_set(err, -ERANGE, "a guest cannot have %" PRIu64 " bytes of RAM", size);

    /* KVM can use a huge page only where both of its addresses are aligned. */
    uint8_t *room = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return err_sys(err, "reserve the guest's RAM");
    size_t before = -(uintptr_t)room % HUGE_PAGE_BYTES;
    if (before > 0)
        munmap(room, before);
    munmap(room + before + size, HUGE_PAGE_BYTES - before);

    *memory = (struct memory){room + before, size};
    madvise(memory->base, size, MADV_HUGEPAGE);
    return 0;
}

void memory_done(struct memory *memory)
{
    if (memory->base)
        munmap(memory->base, memory->size);
    *memory = (struct memory){0};
}

int memory_clear(const struct memory *memory, uint64_t offset, uint64_t len, struct error *err)
{
    uint8_t *start = memory->base + offset;

    if (mmap(start, len, PROT_READ | PROT_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        return err_sys(err, "map the guest's RAM");
    madvise(start, len, MADV_HUGEPAGE);
    return 0;
}

/* Linux frees a part of a huge page only once it has split that page, which MADV_COLD makes it do.
 * Without the first advice, khugepaged would fill the gaps again. */
static void split_huge_pages(const struct memory *memory, uint64_t start, uint64_t end)
{
    uint64_t first = start - start % HUGE_PAGE_BYTES;

    madvise(memory->base + first, MIN(roundup(end, HUGE_PAGE_BYTES), memory->size) - first,
            MADV_NOHUGEPAGE);
    madvise(memory->base + start, end - start, MADV_COLD);
}

int memory_release(const struct memory *memory, uint64_t offset, uint64_t len, struct error *err)
{
    uint64_t start = roundup(offset, PAGE_BYTES), end = (offset + len) / PAGE_BYTES * PAGE_BYTES;

    if (offset > memory->size || len > memory->size - offset)
        return err_set(err, -EPROTO, "a freed range lies outside the RAM");
    if (start >= end)
        return 0;
    if (memory->size / HUGE_PAGE_BYTES <= MAX_MAPPINGS) {
        /* Dropping pages that came from a snapshot would bring its old bytes back, and every later
         * save would write them again. */
        if ((start | end) % HUGE_PAGE_BYTES == 0)
            return memory_clear(memory, start, end - start, err);
        split_huge_pages(memory, start, end);
    }
    madvise(memory->base + start, end - start, MADV_DONTNEED);
    return 0;
}

struct memory_bank memory_bank(const struct memory *memory, unsigned index)
{
    uint64_t low = MIN(memory->size, LOW_RAM_END);

    return index == 0 ? (struct memory_bank){0, 0, low}
                      : (struct memory_bank){HIGH_RAM_BASE, low, memory->size - low};
}

void *memory_at(const struct memory *memory, uint64_t address, uint64_t len)
{
    struct memory_bank bank = memory_bank(memory, address >= HIGH_RAM_BASE);
    uint64_t start = address - bank.address;

    if (start >= bank.size || len > bank.size - start)
        return NULL;
    return memory->base + bank.offset + start;
}

uint64_t memory_address(uint64_t offset)
{
    return offset < LOW_RAM_END ? offset : offset - LOW_RAM_END + HIGH_RAM_BASE;
}
