/* Carries out a plan's steps on a stage. */
#pragma once

#include "build/stage.h"
#include "tiers/tier.h"

int steps_apply(struct stage *stage, const struct tier *tier, struct error *err);
