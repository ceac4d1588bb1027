/* What a guest itself says that it uses, for those that the host cannot measure well. */
#pragma once

#include "base/error.h"
#include "client/usage.h"

/* Takes a tenth of a second, or a few seconds if the guest stalls. The figures are hostile. */
int guest_usage_ask(const char *session, struct usage_reading *ret_reading, struct error *err);
