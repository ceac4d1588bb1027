/* What a command asks of cloche-remote, whose standard input is a socket for packets. That first
 * answers CONTROL_READY, or CONTROL_FAILED if the variables are of no use. */
#pragma once

#include "wire/control.h"
#include "wire/monitor_link.h"

enum remote_request {
    /* A stream socket comes attached. One HTTP request is read from it, and sent on with the key.
     * If the server cannot be reached, the answer is an error of the API's own form. */
    REMOTE_HTTP = 192,
    /* str the body for REMOTE_ROUTE. From then on the socket is the link to a monitor, for which
     * the server stands in (api/tether.h). */
    REMOTE_ATTACH,
};

#define REMOTE_ROUTE "/cloche/v1/attach"
#define REMOTE_TASK_HEADER "X-Cloche-Task" /* in the answer, if the sandboxes are in one */
#define REMOTE_SILENCE_MS 30000

/* The two hosts may have different releases. This name covers the tunnel, the requests that a
 * tether serves, a keeper's calls and the records of files. */
#define REMOTE_PROTOCOL "cloche-tether/1"
_Static_assert(MONITOR_SESSION_ASK == 65 && MONITOR_SESSION_END == 67 &&
                   MONITOR_ENDING_FIND == 69 && CONTROL_CALL == 3 && CONTROL_RESULT == 6 &&
                   CONTROL_FAILED == 11 && CONTROL_MASKS == 13,
               "these numbers are part of REMOTE_PROTOCOL");
