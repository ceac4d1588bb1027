/* What the model is told of the server as a whole, which follows from the options. */
#pragma once

#include "run/order.h"

/* `policy` is the sandboxes', and `workdir` their template's, or empty. */
json_t *instructions_write(const struct run *run, const char *workdir, const struct policy *policy);
bool instructions_has_network(const struct policy *policy);
