/* envd serves E2B's process and file calls inside a session, as E2B's envd does.
 *
 * All that those calls leave behind lives in the guest, so it is paused, forked and kept through a
 * restart of the server along with the rest, and the host never parses what a guest answers. It is
 * root in the guest, as its user can be too, and has a thread for each connection.
 */
#pragma once

#include "guest/guest.h"

/* Takes connections from the packets on standard input, until that closes. Returns an exit status.
 */
int envd_run(struct guest *guest);
