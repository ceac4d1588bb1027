/* Docker's names for systems and processors. Cloche builds only for the host's. */
#pragma once

#include "base/error.h"

/* Such as "amd64". */
const char *platform_processor(void);
/* Takes SYSTEM/PROCESSOR[/VARIANT], or one of the first two alone. -ENOEXEC if it is another's. */
int platform_check(const char *platform, struct error *err);
