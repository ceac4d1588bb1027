/* What cloche-s3 and its callers agree on.
 *
 * A caller holds a packet socket, and which of two it holds decides what it may do. Each call is a
 * packet whose type is the operation, with a stream socket of its own attached:
 *
 *     the packet    str key, u32 has a condition, str condition, u64 limit, u64 length of the body
 *     the stream    the body; and in return a struct s3_answer, and the answer's body
 *
 * A list's body has, for each object: str key, str ETag, u64 time of its last change in ms.
 */
#pragma once

#include "base/error.h"

#include <sys/socket.h>

#define S3_PROGRAM "cloche-s3"

#define S3_DOCUMENT_MAX_BYTES (4 * MIB) /* also of a page of a list */
#define S3_OBJECT_MAX_BYTES (16 * MIB)
#define S3_LIST_MAX_BYTES (2 * GIB)

enum s3_operation {
    S3_GET,
    S3_PUT,
    S3_DELETE,
    S3_LIST,
    S3_OPERATIONS,
    /* The first packet in each direction: the API's socket, attached; and that all is well. */
    S3_START,
};

struct s3_answer {
    uint64_t len;
    int result; /* 0, or a negative errno */
    char reason[sizeof(struct error)];
    char etag[128];
};

/* Returns whether all `len` bytes came. */
static inline bool s3_receive(int fd, void *data, size_t len)
{
    for (size_t got = 0; got < len;) {
        ssize_t n = TEMP_FAILURE_RETRY(recv(fd, (char *)data + got, len - got, MSG_WAITALL));
        if (n <= 0)
            return false;
        got += (size_t)n;
    }
    return true;
}
