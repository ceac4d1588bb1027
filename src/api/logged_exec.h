/* Commands that the API starts for a client itself, under the same rules as an SDK's. */
#pragma once

#include "client/exec.h"
#include "state/record.h"

/* As exec_run(), with a `peer` of the record's session. It adds the sandbox's own variables, raises
 * its labels to its task's, and logs the command and its result, also if that comes after this has
 * returned. Do not hold the sandbox meanwhile. */
int logged_exec_run(const struct record *record, struct exec *exec, struct exec_result *result,
                    struct error *err);
/* Before exec_write(). Input gets no entry, but a task's rules apply to it. */
int logged_exec_admit_input(const struct record *record, struct error *err);

/* Appends the value of ENVD_ENV_HEADER, for a request to that port. Returns whether it could. */
bool logged_exec_put_variables(struct buffer *out, const struct record *record, uint16_t port);
