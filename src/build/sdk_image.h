/* Prepares the image of a build from E2B's SDKs as E2B does; unpack/prepare_sdk.h writes the files.
 */
#pragma once

#include "build/stage.h"

/* After FROM: `user`, its sudo and its home, and the folders that anyone may write to. */
int sdk_image_begin(struct stage *stage, struct error *err);
/* For set_user(), which creates the account. */
int sdk_image_add_user(struct stage *stage, const char *user, struct error *err);
/* After the last step. */
int sdk_image_finish(struct stage *stage, struct error *err);
