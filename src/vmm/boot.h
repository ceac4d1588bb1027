/* Direct kernel boot, through the PVH entry point: no firmware, and nothing to decompress. */
#pragma once

#include "vmm/memory.h"

struct boot {
    int kernel_fd;
    int initramfs_fd;
    const char *arguments;
    unsigned cpus;
};

/* Where the first vCPU starts, in flat 32-bit mode, with BOOT_INFO_ADDRESS in ebx. */
#define BOOT_INFO_ADDRESS UINT64_C(0x6000)

int boot_load(const struct memory *memory, const struct boot *boot, uint32_t *ret_entry,
              struct error *err);
