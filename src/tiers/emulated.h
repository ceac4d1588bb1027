#pragma once

#include "tiers/tier.h"

extern const struct tier tier_emulated;
