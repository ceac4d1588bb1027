/* What kind of file a client is being given. */
#pragma once

#include "base/buffer.h"

/* For the kinds of image that every model can view, by their first bytes. Otherwise NULL. */
const char *media_type_of_image(const struct buffer *bytes);
/* By its ending. */
const char *media_type_of_name(const char *name);
