/* How a run went, as `cloche run --json` prints it and the API answers. */
#pragma once

#include "run/run.h"

/* `kept` has each lane's output. If it is NULL, the output and the list of artifacts are left to
 * the caller, who may have more of them than fits in memory. `failure` is Cloche's own error, or
 * NULL. Returns NULL if memory runs out. */
json_t *outcome_to_json(const struct run *run, const struct run_report *report,
                        const struct buffer *kept, const char *notice, const struct error *failure);
/* An entry of "artifacts" or of "withheld". */
json_t *outcome_describe_artifact(const struct artifact *item);

struct error outcome_why_not_started(const struct run *run, const struct call_result *result);
/* The patch's list and the folder's each have entries that the other lacks, and one that is in both
 * is given once. The result's items point into the report, and the caller frees only the array. */
struct artifacts outcome_list_withheld(const struct run_report *report);
