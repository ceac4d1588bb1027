/* The own logs that have ended of late, for the thread of state/sandbox_logs.h to see to. */
#pragma once

#include "state/record.h"

/* Brings the next sweep nearer, and on a node has the log sent to the store. */
void ended_logs_note(const char *id);

/* Whether more than `bytes` of logs have ended since this last said so. */
bool ended_logs_exceed(uint64_t bytes);

/* Returns whether any log is yet to be sent. It stays the first until it is marked as sent. */
bool ended_logs_first_unsent(char id[ID_DIGITS + 1]);
void ended_logs_mark_sent(const char *id);
