/* Tells whoever waits for a run that the run is waiting for them. */
#pragma once

#include "audit/log_reader.h"

/* Reads the log from its present end on. With a NULL `log` it tells nothing. */
void questions_begin(struct log_reader *reader, const struct log *log);
/* Says what has been asked since the last call. Returns the poll() timeout until the next one. */
int questions_tell(struct log_reader *reader);
