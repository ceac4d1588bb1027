/* What a gateway asks a node, beside the requests that it passes on. Nodes and gateways of
 * different releases meet during an upgrade, so these can be added to and never changed.
 *
 * GET NODE_LOAD gives {"name", "running", "capacity", "has_room", "pools": {TEMPLATE: ready}}.
 *
 * GET NODE_SANDBOXES ID gives {"where", "addresses"}, and its "owner" if that is known:
 *
 *     here         this node has it
 *     store        it is paused, and any node can serve it. With ?take=1, a node that has room
 *                  says "here" instead, and wakes it if a drain paused it
 *     elsewhere    the address is that of the node that has it
 *     unknown      the addresses are those of the others that may have made it
 *
 * GET NODE_SIGNER gives {"sandboxID"}, or 401, for the request in NODE_SIGNED_HEADER and any
 * X-Access-Token.
 *
 * A node answers 421, with NODE_MOVED_HEADER, to a request that it has not acted on because the
 * sandbox has just gone elsewhere.
 */
#pragma once

#define NODE_ROUTES "/cloche/node/"
#define NODE_LOAD NODE_ROUTES "v1/load"
#define NODE_SANDBOXES NODE_ROUTES "v1/sandboxes/"
#define NODE_SIGNER NODE_ROUTES "v1/signer"

#define NODE_SIGNED_HEADER "X-Cloche-Signed" /* a method, a space and a target */
#define NODE_MOVED_HEADER "X-Cloche-Moved"
#define NODE_REMOTE_HEADER "X-Cloche-Shelf" /* a list is to have the store's entries too */

/* In each refusal for want of room, whoever gives it. Harbor waits only after these words. */
#define AT_CAPACITY "the maximum number of concurrent"

/* Nodes and gateways agree on these, so that a client sees no difference. */
#define NODE_OVERVIEW_PAGE_MAX 1000
#define NODE_HEARTBEAT_MS 10000
#define NODE_STREAM_STALLED_MS (10 * 60 * 1000) /* a client that reads nothing is then dropped */
/* The second keeps nginx, if it is in front, from holding lines back. */
#define NODE_STREAM_HEADERS "Cache-Control: no-store\r\nX-Accel-Buffering: no\r\n"

#define NODE_NAME_FILE "node-v1" /* in the state folder */
#define NODE_NAME_DIGITS 16
#define NODE_PREFIX_DIGITS \
    4 /* of its name, with which the ids of the sandboxes that it makes begin */
