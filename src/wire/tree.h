/* Files as a byte stream, for inputs and artifacts alike.
 *
 * A record is u32 size, then u32 kind, u32 mode, u64 length, u64 mtime in nanoseconds, str path and
 * str link target. A TREE_FILE record is followed by `length` bytes. TREE_END closes the stream,
 * which tells a whole one from one that was cut. These calls block.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <limits.h>
#include <sys/stat.h>

/* For tree_write_file(). It must not block, in case the file has become a FIFO since the caller
 * looked. */
#define TREE_OPEN_FLAGS (O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/* For a stream's buffer. Many small files then share each system call. */
#define TREE_BUFFER_BYTES (64 * KIB)

enum tree_kind {
    TREE_END,
    TREE_FILE,
    TREE_DIR,
    TREE_LINK,
    /* Notices of what the sender left out. */
    TREE_HELD_BACK,
    TREE_NOT_REGULAR,
    TREE_TOO_LARGE,
    TREE_TOO_DEEP,
    TREE_TOO_MANY, /* `length` more entries, from `path` on */
    TREE_REMOVED,  /* an input that has gone */
    TREE_IGNORED,  /* a folder or a new file that git ignores */
    /* From a guest that is asked again and again. */
    TREE_KEPT,      /* a file of which the receiver is to keep what it has */
    TREE_AS_BEFORE, /* in place of all the records: they would be the last ones */
    /* To a guest whose files have been restored: it had this input, a link if there is a target. */
    TREE_NOTED,
};

/* They travel in the upper half of the mode. */
enum tree_flags {
    TREE_IS_IGNORED = 1, /* by git */
    TREE_IS_WORK = 2,    /* it is not as it was among the inputs, and takes that one's place */
};

struct tree_record {
    enum tree_kind kind;
    uint32_t mode;
    uint64_t length;
    uint64_t mtime_ns;
    const char *path;
    const char *target;
    uint32_t flags;
};

struct tree_record tree_record_for(enum tree_kind kind, const char *path, const struct stat *info);

/* For records in memory. The caller appends a file's contents. */
void tree_put(struct buffer *out, const struct tree_record *record);
/* Returns false for TREE_END, or if the record is malformed. Its path is safe. */
bool tree_take(struct cursor *cur, struct tree_record *record, struct cursor *ret_contents);

typedef void (*tree_tap_fn)(void *context, const void *data, size_t len);

/* Returns -EPIPE if the reader has gone. */
int tree_write(FILE *stream, const struct tree_record *record, struct error *err);
/* Writes an open file as the TREE_FILE record `path`, showing it to `tap` if there is one. */
int tree_write_file(FILE *stream, const char *path, uint32_t flags, int fd, tree_tap_fn tap,
                    void *context, struct error *err);
/* The same, for a record of the caller's. */
int tree_write_contents(FILE *stream, const struct tree_record *record, int fd, tree_tap_fn tap,
                        void *context, struct error *err);
/* The same, but a large file's pages are lent to the pipe, and not copied. That is for the guest's
 * files only, since whoever holds the pipe can see later changes to those pages. */
int tree_lend_contents(FILE *stream, const struct tree_record *record, int fd, struct error *err);
int tree_write_end(FILE *stream, struct error *err);

struct tree_reader {
    FILE *stream;
    uint64_t unread; /* of the current file's contents */
    uint8_t header[2 * PATH_MAX + 64];
};

/* Whether it is relative, and has no empty, "." or ".." part. */
bool tree_path_is_safe(const char *path);

/* Skips what is left of the previous file. The record's path is safe. Its strings last until the
 * next call. Returns -EPIPE if the stream was cut. */
int tree_read(struct tree_reader *reader, struct tree_record *record, struct error *err);

/* Copies the current file's contents to `fd`, showing them to `tap` if there is one. */
int tree_read_contents(struct tree_reader *reader, int fd, tree_tap_fn tap, void *context,
                       struct error *err);
