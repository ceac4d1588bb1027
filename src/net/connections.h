/* How a process's HTTP connections are shared, so that nobody can lock anybody else out.
 *
 * A connection is *waiting* until its request has shown whose it is, and again once that has been
 * answered. When there is no room for a new one, the one that has waited longest is closed. In
 * between it is *claimed*, and is never closed to make room. A party may claim one more while it
 * has fewer than are left, so the first can have half of them, the second a quarter, and so on.
 */
#pragma once

#include "base/error.h"

struct connection;

/* `per_party` is what one party can claim. It is lowered to fit the limit on open files, of which a
 * connection takes `files_each`: two itself, one onward, and two more for each TLS. */
void connections_init(unsigned per_party, unsigned files_each);
unsigned connections_count(void);

/* Returns NULL if there is no room even so. `fd` stays the caller's. */
struct connection *connections_add(int fd);
void connections_remove(struct connection *connection);

/* Makes it the calling thread's, for the functions below. */
void connections_adopt(struct connection *connection);
/* For the rest of the present request. An owner's visitors are a party of their own. -EMFILE if the
 * party has its share. A second claim for one request does nothing. */
int connections_claim(const char *owner, bool is_visitor, struct error *err);
struct connection *connections_own(void);
/* For a claimed one that is about to have so many descriptors beyond its own, and so counts as
 * several until its request ends. -EMFILE if that is more than before, and its party has its share.
 */
int connections_hold_files(struct connection *connection, unsigned files, struct error *err);
/* At the start and the end of each request: it is the newest of those that wait. */
void connections_wait(void);
