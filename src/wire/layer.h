/* Files with all that a template keeps of them, as a stream: what a session or a build's step has
 * changed, or what a COPY brings. These calls block.
 *
 * A stream is u32 version, then records. Each is u32 size, then u32 mode, u32 user, u32 group, u64
 * modification time in nanoseconds, u64 length, str path, list names and list attributes. `names`
 * is a folder's entries, so that what has been deleted can be again, or a symbolic link's target.
 * `attributes` is metadata, as names and values in turn. A size of 0 ends the stream. Sockets and
 * FIFOs are left out.
 *
 * In version 1, which the first release's guests still write, a file's contents follow its record.
 *
 * In version 2 a record goes on with str first name, and a program's capabilities: u64 permitted,
 * u64 inheritable and u32 effective. One that has a first name is a hard link to that earlier
 * record, and nothing follows it. Any other file is followed by its extents, in order, each as u64
 * offset, u64 length and the bytes. What they leave out is holes. The last one reaches the file's
 * end, and any may be empty. Data is cut only at holes, and in a huge file at each GiB.
 */
#pragma once

#include "base/error.h"
#include "base/link_table.h"
#include "wire/file_capabilities.h"

#include <time.h>

#define LAYER_VERSION 2
#define LAYER_RECORD_MAX_BYTES (64 * MIB)

struct layer_record {
    uint32_t mode, user, group;
    struct timespec time;
    uint64_t length;
    const char *path; /* it begins with a slash */
    const char **names, **attributes;
    const char *first_name; /* or "" */
    struct file_capabilities capabilities;
};

struct layer_writer {
    FILE *stream;
    /* If there is one, it is shown all that is written but the times. */
    void (*tap)(void *context, const void *data, size_t len);
    void *context;
    struct link_table links;
};

/* It has no names or attributes. */
struct layer_record layer_record_for(const char *path, const struct stat *info);

/* These return -EPIPE if the stream cannot be written. */
int layer_write_begin(struct layer_writer *writer, struct error *err);
/* Finds the record's first name by `info`. From `fd`, which only a regular file needs, come its
 * capabilities and its contents. */
int layer_write(struct layer_writer *writer, struct layer_record record, const struct stat *info,
                int fd, struct error *err);
int layer_write_end(struct layer_writer *writer, struct error *err);
/* It leaves the stream open. */
void layer_writer_done(struct layer_writer *writer);

/* Set only `stream`. The stream is hostile: a path or a first name may be any that begins with a
 * slash. */
struct layer_reader {
    FILE *stream;
    uint32_t version;
    struct layer_record record;
    struct buffer bytes; /* that the record points into */
    bool has_unread_contents;
};

/* Skips what is left of the previous file. Returns 1 with the next record in `reader`, 0 at the
 * end, or -EINVAL if the stream is damaged or cut short. */
int layer_read(struct layer_reader *reader, struct error *err);

typedef int (*layer_data_fn)(void *context, uint64_t offset, const void *data, size_t len,
                             struct error *err);

/* Passes on the current file's data, in order and within its length. `take` may be NULL. */
int layer_read_contents(struct layer_reader *reader, layer_data_fn take, void *context,
                        struct error *err);
void layer_reader_done(struct layer_reader *reader);

/* Removes from the folder whatever is not among the record's names. */
int layer_prune(const struct layer_record *record, int folder_fd, struct error *err);
