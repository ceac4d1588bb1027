/* What the target stage gets after its last instruction, to make a template of it. */
#pragma once

#include "build/progress.h"

int last_steps(struct progress *progress, struct error *err);
