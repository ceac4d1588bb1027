/* Filling the file of keeper/heap_file.h, from a guest that has booted to be snapshotted. */
#pragma once

#include "keeper/machine.h"

/* Does nothing for a machine that has no such file. */
int machine_heap_receive(struct machine *machine, struct error *err);
