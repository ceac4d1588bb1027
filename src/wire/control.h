/* The packets between Cloche's own processes on the host: a client, its keeper and the server.
 *
 * A sandbox belongs to whoever holds its keeper's control socket. The server hands one over by
 * passing that socket on. When its last copy closes, for whatever reason, the sandbox is destroyed.
 */
#pragma once

#include "base/error.h"
#include "base/packet.h"

#define CONTROL_VERSION 8
#define SERVER_SOCKET "server.sock"
#define API_SOCKET "api.sock"
#define POOL_MAX_SIZE 256
/* The server tells its keepers in this variable which port no sandbox may reach on the host. */
#define API_PORT_VARIABLE "CLOCHE_API_PORT"

/* The descriptors that come with the CONTROL_START of cloche-api, which has no body. */
enum api_link {
    API_LINK_MONITOR,
    API_LINK_LOCK,  /* the next server waits until it has been closed */
    API_LINK_STORE, /* only on a cluster's node */
    API_LINK_COUNT,
};

enum control_type {
    /* To a keeper. */
    CONTROL_START =
        1, /* u32 version, u32 enum keeper_need, str ceiling or "", struct sandbox_spec */
    /* What sandbox_claim_put() writes, str task or "", str its id there. The task's log comes
     * attached, if any, and then the socket of cloche-secrets, if any. */
    CONTROL_CLAIM,
    /* u32 call, u32 MSG_PUT, MSG_RUN or MSG_GET, u32 labels to add, u64 timeout in ms, then that
     * message's body. The lanes come attached. */
    CONTROL_CALL,

    /* From a keeper. */
    CONTROL_READY,   /* u32 whether it was restored from a snapshot */
    CONTROL_CLAIMED, /* str image, str runtime copy, u32 whether its files are in memory for want of
                      * a disk
                      */
    /* u32 call, struct call_result, u32 labels, struct denials; sent once the outward lanes have
     * closed */
    CONTROL_RESULT,

    /* To the server, one to a connection. */
    CONTROL_TAKE,   /* u32 version, struct sandbox_spec */
    CONTROL_STATUS, /* u32 version */

    /* From the server. */
    /* u32 whether it was ready in a pool, and struct limits with the server's defaults filled in.
     * Its control socket comes attached. */
    CONTROL_SANDBOX,
    CONTROL_REPORT, /* str JSON */

    /* In place of any answer. */
    CONTROL_FAILED, /* u32 errno, str message */

    /* To a keeper: a keyring that differs from the claim's only in its stored values. A pipe comes
     * attached, and is closed once they are in force. */
    CONTROL_KEYRING,
    CONTROL_MASKS, /* to a keeper: as SESSION_MASKS, and with no answer */
};

void control_send_failure(int fd, int code, const struct error *err);

/* Receives a packet of the type `expected`, or the sender's failure as our own. Returns
 * -ECONNRESET if the sender has gone. */
int control_expect(int fd, enum control_type expected, struct packet *packet, struct error *err);
