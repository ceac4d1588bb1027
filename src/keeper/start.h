/* The quickest way to a warm guest: restore its snapshot, having made one first if need be. */
#pragma once

#include "keeper/machine.h"

int start_guest(struct machine *machine, struct order *order, bool *ret_restored,
                struct error *err);
