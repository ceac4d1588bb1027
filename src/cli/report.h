/* Telling how a run went: to a person, or as JSON. */
#pragma once

#include "cli/output.h"
#include "cli/run_options.h"

/* Says on standard error what the command's own output and status do not. */
void report_to_person(const struct run_options *options, const struct run_report *report);

/* `failure` is Cloche's own error, or NULL. It may be `err`. */
int report_as_json(const struct run_options *options, const struct run_report *report,
                   const struct output *output, const struct error *failure, struct error *err);

/* The command's own exit status, or EXIT_RESULTS_LOST in place of a 0 that would hide a loss. */
int report_status(const struct run_options *options, const struct run_report *report);
