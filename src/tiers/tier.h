/* An isolation tier: one way to get the guest agent running behind a boundary. These find a tier's
 * engine and check it. Nothing outside this folder asks which tier it has. */
#pragma once

#include "tiers/engine.h"

/* The strongest first, and each tier's best engine first. Ends with NULL. */
extern const struct tier *const tiers[];

/* Checks what a user gave as --isolation. */
int tier_check_name(const char *name, struct error *err);
int tier_find_engine(const char *engine, const struct tier **ret_tier, struct error *err);
/* The engine that the environment insists on for the tier `name`, or NULL. */
int tier_forced_engine(const char *name, const struct tier **ret_tier, struct error *err);

int tier_probe(const struct tier *tier, const struct home *home, struct runtime *runtime,
               struct error *err);
/* The same, for a tier that we cannot do without: the error names it. */
int tier_require(const struct tier *tier, const struct home *home, struct runtime *runtime,
                 struct error *err);

/* Names a snapshot's every dependency: the runtime, the guest's tools, its shape and the processor.
 */
int tier_snapshot_key(const struct tier *tier, const struct runtime *runtime,
                      const struct shape *shape, struct digest_hex *ret_key, struct error *err);
