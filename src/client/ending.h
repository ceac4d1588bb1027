/* Why a long-lived sandbox has ended.
 *
 * If nobody asked for its end, its keeper leaves a note in the state folder, for whichever server
 * or client looks next. The note is a symbolic link, which needs no block of a disk that may be
 * full.
 */
#pragma once

#include "base/paths.h"

#define ENDING_FOLDER "ended"

enum ending {
    ENDING_CRASHED,
    ENDING_MEMORY,
    ENDING_HOST_STOPPED,
    ENDING_KILLED,
    ENDING_EXPIRED,
    ENDING_DISCONNECTED,
    ENDING_COUNT,
};

/* As users see it, and as it is stored. */
const char *ending_name(enum ending ending);
enum ending ending_named(const char *name);
/* Completes "The sandbox ...". */
const char *ending_explain(enum ending ending);

void ending_note(const struct home *home, const char *session, enum ending ending);
/* For a session that has gone. Without a note, its keeper was killed or its host stopped. */
enum ending ending_find(const struct home *home, const char *session, int64_t *ret_date_ms);
/* A number that changes whenever a note is written or removed. */
uint64_t ending_latest(const struct home *home);
void ending_forget(const struct home *home, const char *session);
