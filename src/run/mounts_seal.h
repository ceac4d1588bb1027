/* A long-lived sandbox's mounts, as the API keeps them: sealed by the operator's command, so that
 * the API cannot choose a path of the host. */
#pragma once

#include "client/spec.h"

/* The caller frees the text. */
int mounts_seal(const struct home *home, const struct sandbox_spec *spec, char **ret_text,
                struct error *err);

/* Replaces the spec's `sealed_mounts` with its folders, which then point into `document`. */
int mounts_unseal(const struct home *home, struct sandbox_spec *spec, struct buffer *document,
                  struct error *err);
