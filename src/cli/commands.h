/* Each command returns its exit status, or a negative errno for EXIT_OWN_ERROR. */
#pragma once

#include "cli/args.h"

#define EXIT_OWN_ERROR 125

int command_run(struct args *args, struct error *err);
int command_serve(struct args *args, struct error *err);
int command_status(struct args *args, struct error *err);
int command_template(struct args *args, struct error *err);
int command_policy(struct args *args, struct error *err);
int command_doctor(struct args *args, struct error *err);
