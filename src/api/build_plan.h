/* From the body with which an E2B SDK starts a build, to the order that server/key_plan.h has. */
#pragma once

#include "api/templates.h"

/* `limits` are those of the template's sandboxes, with "least_disk". */
int build_plan_read(const struct client *client, const struct template_build *facts,
                    struct buffer *order, struct error *err);
