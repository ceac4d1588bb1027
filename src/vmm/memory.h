/* The guest's physical address space, and the one way from its addresses to ours.
 *
 *     0            RAM, up to 3 GiB; the first MiB also holds what the kernel boots from
 *     DEVICE_BASE  one page of registers for each virtio device
 *     4 GiB        the rest of the RAM
 *
 * In the monitor and in a snapshot's file the two parts of the RAM are adjacent. A position there
 * is an *offset*.
 */
#pragma once

#include "base/error.h"

#define PAGE_BYTES (4 * KIB)
#define HUGE_PAGE_BYTES (2 * MIB)
#define LOW_RAM_END (3 * GIB)
#define DEVICE_BASE UINT64_C(0xd0000000)
#define HIGH_RAM_BASE (4 * GIB)
#define MEMORY_MAX_BYTES (4096 * GIB)

struct memory {
    uint8_t *base;
    uint64_t size;
};

struct memory_bank {
    uint64_t address;
    uint64_t offset;
    uint64_t size; /* may be 0 */
};

#define MEMORY_BANKS 2

/* Reserves zeroed RAM, which costs nothing until it is touched. */
int memory_create(struct memory *memory, uint64_t size, struct error *err);
void memory_done(struct memory *memory);

/* Puts zeroed RAM in place of whatever these whole huge pages were. After a failure they may not be
 * mapped at all, so the guest must never run again. */
int memory_clear(const struct memory *memory, uint64_t offset, uint64_t len, struct error *err);
/* Gives the host the whole pages of a range in the RAM. Each then reads as zero, or as it did in
 * the snapshot. Any thread may call it while the guest runs. It fails as memory_clear() does. */
int memory_release(const struct memory *memory, uint64_t offset, uint64_t len, struct error *err);

struct memory_bank memory_bank(const struct memory *memory, unsigned index);

/* NULL unless all `len` bytes at the guest's `address` are RAM. The guest can change them at any
 * time, so copy what you mean to check. */
void *memory_at(const struct memory *memory, uint64_t address, uint64_t len);

/* The guest's address of an offset. */
uint64_t memory_address(uint64_t offset);
