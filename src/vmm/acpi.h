/* The ACPI tables (ACPI 6.5, chapters 5 and 20) that tell a stock kernel of its CPUs and devices.
 */
#pragma once

#include "vmm/memory.h"

/* Where the root pointer lies. The tables follow it, within the first MiB. */
#define ACPI_ADDRESS UINT64_C(0xe0000)

int acpi_write(const struct memory *memory, unsigned cpus, struct error *err);
