/* What the host and the guest agent say to each other. docs/architecture.md shows the exchange.
 *
 * The host asks and the guest answers. A request that runs for a while is a *call*. Like a process
 * it has three byte streams, its *lanes*, and ends with one result.
 */
#pragma once

#include "base/buffer.h"
#include "wire/mux.h"

#include <linux/capability.h>

#define PROTOCOL_VERSION 8
/* A saved session holds its agent, which may be older. */
#define PROTOCOL_WITH_OUTER_PORTS 6
#define PROTOCOL_WITH_KEPT_STREAMS 7
#define PROTOCOL_WITH_CUTS 8
#define PROTOCOL_WITH_TRUST 8

/* Facts about the guest that both sides rely on. */
#define GUEST_TOOLS "/.cloche"
#define GUEST_HOME "/home/user"
#define GUEST_USER_ID 1000
#define SEED_DIGITS 64 /* hexadecimal */
#define GUEST_CERTIFICATES "/etc/ssl/certs/ca-certificates.crt"
/* The same for Java, in the one folder that is always writable and never part of a result. */
#define GUEST_JAVA_CERTIFICATES "/dev/shm/.cloche-cacerts"
#define GUEST_JAVA_OPTIONS "JAVA_TOOL_OPTIONS"
/* The proxy's certificate alone, in a writable system. */
#define GUEST_AUTHORITY "/etc/ssl/cloche-authority.pem"
#define GUEST_INTERPRETER "/usr/local/share/cloche/interpreter.py"
#define GUEST_TUN_FD 3 /* where the agent finds /dev/net/tun, except on gVisor */
#define GUEST_AGENT GUEST_TOOLS "/agent"
#define GUEST_WORKER GUEST_TOOLS "/worker.py"
#define GUEST_HEAP GUEST_TOOLS "/heap" /* the warm interpreter's; see guest/agent/heap.c */
#define GUEST_HEAP_LIBRARY GUEST_TOOLS "/heap.so" /* only there in a boot that is to make that */
#define HEAP_MAX_BYTES (512 * MIB)
#define GUEST_DISK GUEST_TOOLS "/disk" /* where the tier mounts the sandbox's disk */
#define GUEST_FOLDERS "folders"        /* in GUEST_TOOLS: the host's, by number */
#define GUEST_NO_FOLDER GUEST_FOLDERS "/empty"
#define FOLDERS_MAX 8
/* In the image that a build's step boots: what its mounts show, and the part that is to be kept. */
#define GUEST_STEP_FILES "/.cloche-mounts"
#define GUEST_STEP_CACHES GUEST_STEP_FILES "/caches"

/* What root may do in a guest: all that it may in Docker but make devices, so that a program with
 * capabilities of its own starts here if it does there. The agent starts with a little more, and
 * keeps that to itself. */
#define GUEST_CAPABILITIES(each) \
    FIRST_RELEASE_CAPABILITIES(each) each(CAP_SETFCAP) each(CAP_NET_RAW)
#define FIRST_RELEASE_CAPABILITIES(each)                                                    \
    each(CAP_CHOWN) each(CAP_DAC_OVERRIDE) each(CAP_FOWNER) each(CAP_FSETID) each(CAP_KILL) \
        each(CAP_SETGID) each(CAP_SETUID) each(CAP_SETPCAP) each(CAP_NET_BIND_SERVICE)      \
            each(CAP_SYS_CHROOT) each(CAP_AUDIT_WRITE)
#define OR_CAPABILITY(capability) | UINT64_C(1) << (capability)
#define AGENT_CAPABILITY_MASK \
    (0 GUEST_CAPABILITIES(OR_CAPABILITY) OR_CAPABILITY(CAP_SYS_ADMIN) OR_CAPABILITY(CAP_NET_ADMIN))

/* The agent's one argument says which kernel it runs on. */
#define AGENT_ON_HOST "--on-host"
#define AGENT_ON_GVISOR "--on-gvisor"
#define AGENT_IN_VM "--in-vm"

enum message_type {
    /* From the host, once each and in this order. A snapshot falls between the first two.
     * MSG_BOOT: u32 version, list environment, str Python warm-up, str warm-up command, list that
     * command's own variables, str user and str working folder, any of which may be empty, u32
     * whether there is no disk, and the struct guest_limits that a claim is likely to ask for.
     * Their disk is final. */
    MSG_BOOT = MUX_FIRST_MESSAGE,
    MSG_WAKE, /* str host name, str random seed */
    /* struct guest_limits, u64 the date in microseconds, u32 enum claim_flags, str the mounts of a
     * build's step, or "" for any other sandbox, u32 whether any rule allows a connection, list the
     * names that are pinned to private addresses, the body of MSG_TRUST, u32 whether the host's
     * folders will be copied, list where they go. A step's mounts are a JSON array, outermost
     * first, of {"target", "readonly"} with a "source" in the guest, or else for a tmpfs with an
     * optional "size". */
    MSG_CLAIM,

    /* From the host, between MSG_BOOT and MSG_CLAIM: goes through the motions of a run. u32 enum
     * rehearse_flags */
    MSG_REHEARSE,

    /* From the host: calls. The frame's id names the call. */
    MSG_PUT,    /* u32 0, or a folder's number and 1; unpacks LANE_IN into GUEST_HOME, or there */
    MSG_RUN,    /* struct run_request; when its first process exits, all others are killed */
    MSG_GET,    /* struct get_request; packs the changes onto LANE_OUT */
    MSG_CANCEL, /* kills the call's processes; its result still follows */

    /* From the guest. */
    /* When the agent starts, and to answer MSG_BOOT, MSG_WAKE and MSG_REHEARSE. u32 the agent's
     * version, which those before PROTOCOL_WITH_KEPT_STREAMS leave out. */
    MSG_READY,
    MSG_RESULT, /* struct call_result */

    /* Outward connections, in this order. The frame's id, which the guest chooses, names one. */
    MSG_CONNECT,  /* from the guest: str name or address, u32 port */
    MSG_VERDICT,  /* from the host: u32 whether it is accepted */
    MSG_OPENED,   /* from the guest, if it was: u32 whether its two streams now exist */
    MSG_DATAGRAM, /* from the guest, which has refused one: as MSG_CONNECT */

    /* From the host, in a session. Saved sessions hold an agent, so these can only grow. */
    MSG_DIAL, /* u32 enum service, u32 port; the frame's id names its two streams */
    /* u32 whether to stop every process, u32 whether to keep the streams. The guest answers
     * MSG_READY and then sends nothing unasked, so that it can be saved. Streams that are kept go
     * on at MSG_RESUME; the others are dropped, with the connections that are still opening. It may
     * be repeated, which is how a restored copy is told to drop the original's streams. */
    MSG_PARK,
    /* str a new host name or "", str random seed, u64 the date; answered by MSG_READY */
    MSG_RESUME,

    /* After MSG_CLAIM. The agent in a session that the first release saved knows none of these. */
    MSG_SHED, /* from the host: kill for u64 bytes of memory; u32 whether it has asked before */
    MSG_SHED_DONE, /* from the guest: u32 how many processes have died of that */
    MSG_CAPACITY,  /* from the host: u64 how many bytes of files the host has room for */

    /* From the host, since PROTOCOL_WITH_CUTS, just before a connection's CONNECTION_IN ends: the
     * program is to get a reset after the last byte. The frame's id names the connection. */
    MSG_CUT,

    /* From the host, since PROTOCOL_WITH_TRUST, for the commands that start from now on: u32
     * whether the proxy ends TLS for some host, str its certificate or "", list the variables that
     * make programs trust that, list the placeholders' variables */
    MSG_TRUST,

    /* From the host, before MSG_WAKE, once GUEST_HEAP holds all that SERVICE_HEAP has sent;
     * answered by MSG_READY */
    MSG_MAP_HEAP,
};

/* What MSG_CLAIM tells the agent of the sandbox's spec. */
enum claim_flags {
    CLAIM_SESSION = 1,
    CLAIM_SUDO = 2,
};

enum rehearse_flags {
    REHEARSE_INTERPRETER = 1, /* the warm interpreter does so too */
    REHEARSE_SESSION = 2,     /* the claim will probably be for one */
};

enum service {
    SERVICE_ENVD,        /* processes and files */
    SERVICE_INTERPRETER, /* GUEST_INTERPRETER */
    SERVICE_PORT,        /* on the guest's loopback */
    SERVICE_OUTER_PORT,  /* the same, but only of a server that listens on every address */
    SERVICE_HEAP,        /* only before MSG_WAKE: sends what GUEST_HEAP is to hold */
};

/* On a request to SERVICE_ENVD: the sandbox's variables, as base64 of JSON. */
#define ENVD_ENV_HEADER "X-Cloche-Env"

#define CALLS_MAX 128
#define CONNECTIONS_MAX 320
#define DIALS_MAX 1024
#define DIAL_IDS (1U << 28)
#define CONNECTION_IDS (63U << 23)

enum connection_direction {
    CONNECTION_OUT,
    CONNECTION_IN,
};

static inline uint32_t connection_stream(uint32_t id, enum connection_direction direction)
{
    return 1U << 31 | id << 1 | direction;
}

static inline uint32_t connection_of_stream(uint32_t stream)
{
    return (stream & ~(1U << 31)) >> 1;
}

static inline uint32_t dial_stream(uint32_t id, enum connection_direction direction)
{
    return 1U << 30 | id << 1 | direction;
}

static inline bool is_dial_stream(uint32_t stream)
{
    return stream >> 30 == 1;
}

/* A call's body begins with two u64s: the bytes that LANE_OUT and LANE_ERR may carry. */
enum lane {
    LANE_IN,
    LANE_OUT,
    LANE_ERR,
    LANE_COUNT,
};

_Static_assert(CALLS_MAX *LANE_COUNT + 2 * (CONNECTIONS_MAX + DIALS_MAX) <= MUX_MAX_STREAMS,
               "too few streams");

static inline uint32_t lane_stream(uint32_t call, enum lane lane)
{
    return call * LANE_COUNT + lane;
}

/* Makes a call's pipes. `process_ends` reads LANE_IN and writes the others; `far_ends` the reverse.
 * Returns -1 and sets errno on failure, with nothing left open. */
int lanes_open(int process_ends[LANE_COUNT], int far_ends[LANE_COUNT]);
void lanes_close(int (*ends)[LANE_COUNT]);

#define AUTO_LANES(name) AUTO(lanes_close) int(name)[LANE_COUNT] = {-1, -1, -1}

/* The limits that the guest applies. The host's cgroup stands behind all of them. */
struct guest_limits {
    uint64_t memory_bytes;
    uint64_t disk_bytes;
    uint64_t inodes;
    uint32_t cpus;
    uint32_t pids;
    bool writable;
};

void guest_limits_put(struct buffer *buf, const struct guest_limits *limits);
struct guest_limits guest_limits_take(struct cursor *cur);

#define RUN_MAX_BYTES (120 * KIB) /* arguments and environment together */

struct run_request {
    bool python; /* argv is python3, a script and its arguments: the warm interpreter may run it */
    const char **argv;
    const char **env;
};

void run_request_put(struct buffer *buf, const struct run_request *request);
/* The result points into the message. */
struct run_request run_request_take(struct cursor *cur);
void run_request_done(struct run_request *request);

enum get_flags {
    /* What a patch is made of: inputs that have gone are told too, and what git ignores is not.
     * If there are too many, the most important come. The other flags need this one. */
    GET_CHANGES = 1,
    GET_BEYOND_PATCH = 2, /* also what is outside the project, and ignored files but not folders */
    /* It will be asked again, and sends a file only once as it is. Inputs do not count against
     * `max_files`, since a command such as `sed -i` rewrites thousands that it does not change. */
    GET_FOLLOW = 4,
    GET_AFRESH = 8, /* the host does not have what was sent before */
    GET_LAST = 16,  /* it looks everywhere, and leaves nothing for later */
};

struct get_request {
    uint64_t max_files, max_bytes;
    uint32_t flags;
    const char *project; /* the folder in GUEST_HOME that the patch is of, or "" for all of that */
};

void get_request_put(struct buffer *buf, const struct get_request *request);
/* The result points into the message. */
struct get_request get_request_take(struct cursor *cur);

enum outcome {
    OUTCOME_EXITED,      /* value: the exit status */
    OUTCOME_SIGNALED,    /* value: the signal */
    OUTCOME_NOT_STARTED, /* value: the errno of exec */
    OUTCOME_MEMORY,      /* the host checks this where it can */
    OUTCOME_TIMEOUT,     /* and this never */
};

/* Limits that make a system call fail instead of ending the run. */
enum reached {
    REACHED_PIDS = 1,
    REACHED_DISK = 2,
    REACHED_INODES = 4,
    REACHED_ALL = 7,
};

struct call_result {
    enum outcome outcome;
    uint32_t value;
    uint32_t reached;
};

void call_result_put(struct buffer *buf, const struct call_result *result);
/* Fails the cursor on a value out of range or an outcome past `last_allowed`. */
struct call_result call_result_take(struct cursor *cur, enum outcome last_allowed);
