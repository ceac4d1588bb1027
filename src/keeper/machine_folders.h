/* The host's folders that a machine is shown. Each is opened once, and then used by descriptor. */
#pragma once

#include "client/spec.h"
#include "keeper/machine.h"

/* Before the start. The descriptors last as long as the keeper. */
int machine_folders_open(struct order *order, const struct sandbox_spec *spec, struct error *err);

/* For a session, at each start: logs its folders, and adds the labels that they have now. */
int machine_folders_label(const struct order *order, const struct sandbox_spec *spec,
                          struct log *log, unsigned *labels, struct error *err);
