/* An SDK's start command and ready command, as one warm-up command. See start_command.sh. */
#pragma once

#include "base/buffer.h"

/* Adds nothing if both are "". */
void start_command_put(struct buffer *script, const char *start, const char *ready);
