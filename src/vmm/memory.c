#include "vmm/memory.h"

#include <inttypes.h>
#include <sys/mman.h>

int memory_create(struct memory *memory, uint64_t size, struct error *err)
{
    if (size == 0 || size > MEMORY_MAX_BYTES || size % HUGE_PAGE_BYTES != 0)
        return err_set(err, -ERANGE, "a guest cannot have %" PRIu64 " bytes of RAM", size);

    /* KVM can use a huge page only where both of its addresses are aligned. */
    uint8_t *room = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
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
