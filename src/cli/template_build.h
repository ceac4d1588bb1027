/* `cloche template build` and `import`. */
#pragma once

#include "cli/args.h"

int template_command_build(struct args *args, struct error *err);
int template_command_import(struct args *args, struct error *err);
