/* Makes a folder from an archive's bytes, which are hostile. cloche-unpack reads them in a jail
 * that holds only that folder. Root then checks what it left, without following any link. */
#pragma once

#include "base/buffer.h"
#include "jail/jail.h"

/* What the folder may hold. Never a real device, a socket, a FIFO, or a set-id file of root's. */
enum archive_kind {
    ARCHIVE_FILES, /* files and folders, none of them set-id */
    ARCHIVE_IMAGE, /* its own files, and rootfs/, which may also have links and set-id files */
    ARCHIVE_LAYER, /* the same, and whiteouts */
};

struct unpacking {
    const char *folder;
    struct jail jail;
    int stream_fd, log_fd;
};

#define AUTO_UNPACKING(name) \
    AUTO(unpacking_done) struct unpacking name = {.jail.pidfd = -1, .stream_fd = -1, .log_fd = -1}

/* Creates `folder`, whose parent must be closed to others. After any failure, the caller removes it
 * unread. The caller must have one thread. */
int unpacking_begin(struct unpacking *unpacking, const char *folder, struct error *err);
int unpacking_write(struct unpacking *unpacking, const struct buffer *part, struct error *err);
int unpacking_finish(struct unpacking *unpacking, enum archive_kind kind, struct error *err);
void unpacking_done(struct unpacking *unpacking);
