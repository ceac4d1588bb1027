/* The requests that a process without privilege makes of its monitor (monitor/monitor.h).
 *
 * All of a process's threads share one socket to the monitor, so each request brings a socket of
 * its own for the answer: MONITOR_DONE or CONTROL_FAILED. Requests carry names and descriptors,
 * never paths.
 *
 * Few callers need this header. Once a process has a monitor, the library functions that work in
 * the state folder send these requests by themselves.
 */
#pragma once

#include "base/json.h"
#include "base/packet.h"

/* SAVED stands for: str image, str folder. NAMES stands for any number of strings. */
enum monitor_request {
    /* The spec, its claim, str task or "", str its id there -> str what it was started from, str
     * image, str runtime copy, u32 whether it has no disk, struct limits. An attached sandbox's
     * control socket comes with that, and the answer's socket stays open until the monitor has let
     * go of the sandbox. */
    MONITOR_SANDBOX_OPEN = 64,
    /* str session, u32 enum session_request, that request's body and descriptor -> a socket on
     * which the keeper's answer can be read, and nothing sent */
    MONITOR_SESSION_ASK,
    MONITOR_SESSION_EXISTS, /* str session -> u32 */
    MONITOR_SESSION_END,    /* str session */
    MONITOR_SESSION_LIST,   /* -> NAMES */
    MONITOR_ENDING_FIND,    /* str session -> u32 enum ending, u64 date */
    MONITOR_ENDING_LATEST,  /* -> u64 */
    MONITOR_STATUS,         /* -> str JSON */

    MONITOR_SAVED_HOLD,   /* SAVED, u32 saved_hold. Held until the answer's socket closes */
    MONITOR_SAVED_MEMORY, /* SAVED, str session */
    MONITOR_SAVED_FILES,  /* SAVED, u32 whether to create the file -> its descriptor */
    MONITOR_SAVED_COMMIT, /* SAVED, u32 saved_life */
    MONITOR_SAVED_DELETE, /* SAVED, u32 whether to wait for those who hold it */
    MONITOR_SAVED_SWEEP,  /* NAMES that are needed */
    MONITOR_RUNTIME_HOLD, /* str runtime copy. Held until the answer's socket closes */

    MONITOR_TASK_CREATE,   /* str owner, str parent or "", u32 public only, u32 expires, str prompt,
                              str grant
                              -> str task */
    MONITOR_TASK_LIST,     /* str owner or "", u64 since -> NAMES */
    MONITOR_TASK_REMOVE,   /* str task, str owner or "" */
    MONITOR_LOG_OPEN,      /* str task -> a read-only descriptor */
    MONITOR_LOG_APPEND,    /* str task, u64 where the log ends, one line */
    MONITOR_DOCUMENT_KEEP, /* str task, the document */
    MONITOR_DOCUMENT_OPEN, /* str task, str SHA-256 -> a read-only descriptor */
    MONITOR_RECEIPT,       /* str task -> the signed envelope */
    MONITOR_PUBLIC_KEY,    /* -> PEM */
    MONITOR_ASKING_SET,    /* str approval, u64 when it expires, or 0 */
    MONITOR_ASKING_LIST,   /* -> NAMES */

    MONITOR_TEMPLATE_LIST,   /* -> NAMES */
    MONITOR_TEMPLATE_FIND,   /* str reference -> str image */
    MONITOR_TEMPLATE_DATE,   /* str template -> u64 */
    MONITOR_TEMPLATE_IMAGE,  /* str reference -> u64 its size, str its source, str workdir */
    MONITOR_TEMPLATE_READ,   /* str template -> str its table as JSON, or nothing for a link */
    MONITOR_TEMPLATE_LOAD,   /* the same, with a table for a link too, which opens its image */
    MONITOR_TEMPLATE_TAG,    /* str reference, str tags */
    MONITOR_TEMPLATE_UNTAG,  /* str template, str tags */
    MONITOR_TEMPLATE_REMOVE, /* str reference */
    MONITOR_UPLOAD_CREATE,   /* -> a file without a name */
    MONITOR_UPLOAD_KEEP,     /* str upload, and that file */
    MONITOR_UPLOAD_EXISTS,   /* str upload -> u32 */
    MONITOR_UPLOAD_REMOVE,   /* str upload */
    MONITOR_BUILD,           /* the order of server/key_plan.h, and a pipe for the log */

    MONITOR_STORE_PULL,  /* str template, or "" for all: makes the node's follow the cluster's */
    MONITOR_STORE_SEND,  /* SAVED, u32 whether it has memory, str runtime copy or "" */
    MONITOR_STORE_FETCH, /* the same, and str archive */

    /* str method, str target, str the body's type or "", str labels, u32 whether it has those -> a
     * connection to the API, on which that head has been sent, and which takes no other request */
    MONITOR_API_REQUEST,

    MONITOR_SEAL_VALUE,   /* str value, str owner -> str seal */
    MONITOR_SEAL_GRANTED, /* str task, str one of its grant's secrets, as JSON -> str seal */
    MONITOR_SEAL_OWN,     /* a definition that has its value, or names a stored one -> str seal */

    /* str the stamp of the last answer -> str stamp, and if that differs, the server's key and its
     * certificates, as PEM */
    MONITOR_CERTIFICATE,

    /* See audit/sandbox_log.h. MONITOR_LOG_OPEN, MONITOR_LOG_APPEND and MONITOR_RECEIPT take a
     * sandbox's id too, and the first then also answers with its struct sandbox_log_info. */
    MONITOR_LOG_CREATE,  /* str sandbox, the first line -> a read-only descriptor */
    MONITOR_LOG_REPLACE, /* str sandbox, the whole log */
    MONITOR_LOG_LINK,    /* str sandbox, str task */
    MONITOR_LOG_MARK,    /* str sandbox, u32 whether it has ended */
    MONITOR_LOG_LIST, /* str owner or "", u32 only live, u64 since -> struct sandbox_log_info... */
    MONITOR_LOG_SWEEP,

    MONITOR_SESSION_LIST_ATTACHED, /* -> NAMES */
    /* u64 the date from which changes count. The answer's socket then carries enum log_notice */
    MONITOR_LOG_WATCH,

    MONITOR_DONE = 127,

    /* To a server on another host, which also takes MONITOR_SESSION_ASK, MONITOR_SESSION_END and
     * MONITOR_ENDING_FIND. See REMOTE_PROTOCOL before you change one. */
    /* -> str engine, str policy, u32 whether in a task, u32 whether with secrets, str workdir */
    MONITOR_REMOTE_FACTS,
    MONITOR_REMOTE_BEGIN, /* str name, u32 labels -> str sandbox */
    /* str sandbox, u32 labels, str snapshot or "" -> as MONITOR_SANDBOX_OPEN, and str session */
    MONITOR_REMOTE_OPEN,
    MONITOR_REMOTE_END,      /* str sandbox, str cause */
    MONITOR_REMOTE_SNAPSHOT, /* str session, u32 whether with memory -> str snapshot, u32 labels */
    MONITOR_REMOTE_DISCARD,  /* str snapshot */
    /* str sandbox, u64 a number by which a result names its command, str event, u32 labels, str
     * JSON. It may come without a socket for the answer. */
    MONITOR_REMOTE_ENTRY,
    MONITOR_REMOTE_RECEIPT, /* u32 whether to sign afresh -> the next of its bytes, or none */
    MONITOR_REMOTE_SEARCH,  /* str session, a text -> what SESSION_SEARCH finds in that */
};

#define MONITOR_REQUEST_MAX_BYTES (72 * MIB) /* more than a whole log */

/* Sends this process's requests to `fd` from now on. `prefix` begins the names that it draws for
 * sessions and saved folders. Call it before the first thread starts. */
void monitor_attach(int fd, const char *prefix);
bool monitor_is_attached(void);
const char *monitor_prefix(void);

/* These block until the monitor has answered. `body` and `answer` may be NULL. */
int monitor_ask(enum monitor_request type, const struct buffer *body, struct packet *answer,
                struct error *err);
/* For a request whose body is one string. */
int monitor_ask_about(enum monitor_request type, const char *name, struct packet *answer,
                      struct error *err);
/* Returns the descriptor that comes with the answer. `attached` may be -1. */
int monitor_ask_for_fd(enum monitor_request type, const struct buffer *body, int attached,
                       struct error *err);
/* Appends the strings of the answer to an array. */
int monitor_ask_for_names(enum monitor_request type, const struct buffer *body, json_t *names,
                          struct error *err);

/* For a request that gets no answer. */
int monitor_tell(enum monitor_request type, const struct buffer *body, struct error *err);

/* The two halves of monitor_ask(). The first returns the socket that the second reads. */
int monitor_begin(enum monitor_request type, const struct buffer *body, int attached,
                  struct error *err);
int monitor_await(int reply_fd, struct packet *answer, struct error *err);

/* For both ends: as packet_send() and packet_receive(), but a body that is too large for a packet
 * travels in a memory file. */
int monitor_send(int fd, uint32_t type, const struct buffer *body, const int *fds, size_t fd_count);
int monitor_receive(int fd, struct packet *packet, size_t max_bytes);
