/* What a command asks of cloche-remote, whose standard input is a socket for packets. That first
 * answers CONTROL_READY, or CONTROL_FAILED if the variables are of no use. */
#pragma once

enum remote_request {
    /* A stream socket comes attached. One HTTP request is read from it, and sent on with the key.
     * If the server cannot be reached, the answer is an error of the API's own form. */
    REMOTE_HTTP = 128,
};
