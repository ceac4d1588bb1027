#pragma once

#include "tiers/engine.h"
