/* Descriptor helpers. Like the calls that they wrap, they return -1 and set errno on failure. */
#pragma once

#include "base/buffer.h"

#include <fcntl.h>
#include <limits.h>

/* Blocks until all is written, even if someone has made `fd` non-blocking. */
int write_all(int fd, const void *data, size_t len);
/* At an offset in a file. Reading fails with ENODATA if the file ends first. */
int write_all_at(int fd, const void *data, size_t len, uint64_t offset);
int read_exactly_at(int fd, void *data, size_t len, uint64_t offset);
/* Writes `len` bytes of the file `from`, whose position stays as it is. */
int copy_part(int to, int from, uint64_t offset, uint64_t len);
/* Appends all that is left in `fd`. Fails with EFBIG past `limit` bytes. */
int read_all(int fd, struct buffer *buf, size_t limit);

/* Reads at most `size` - 1 bytes and ends them with a NUL. */
int read_text_at(int dir_fd, const char *path, char *text, size_t size);
/* The number after `key` at the start of a line, or 0. */
uint64_t find_counter(const char *text, const char *key);
uint64_t read_counter_at(int dir_fd, const char *path, const char *key);
/* Writes to a file that exists, such as a control file of the kernel. */
int write_text_at(int dir_fd, const char *path, const char *format, ...) PRINTF_LIKE(3, 4);
/* Creates a file or replaces its contents. */
int create_file_at(int dir_fd, const char *path, mode_t mode, const void *data, size_t len);

/* Syncs an O_TMPFILE and names it. Of several that are made at once, the first stays. */
int publish_once(int fd, int dir_fd, const char *name);

int open_dir_at(int dir_fd, const char *path);
/* Opens `path` without leaving `dir_fd` or following any symbolic link. */
int open_beneath(int dir_fd, const char *path, int flags);
/* As mkdir -p. */
int make_dirs(const char *path, mode_t mode);
/* Fails with ENAMETOOLONG rather than cut the path. */
int path_format(char path[PATH_MAX], const char *format, ...) PRINTF_LIKE(2, 3);

/* Takes ".", ".." and spare slashes out of a whole path, without looking at any file. */
void path_simplify(char *path);
/* Whether `path` is `top`, or beneath it. Both must be plain. */
bool path_is_within(const char *path, const char *top);

int set_nonblocking(int fd);
/* Probes a TCP peer after `idle_s` of silence and then every `every_s`, and gives up after `tries`.
 */
int set_keepalive(int fd, int idle_s, int every_s, int tries);
/* For a connection that may be silent for long. NAT gateways forget one after about four minutes.
 */
static inline int keep_through_nat(int fd)
{
    return set_keepalive(fd, 60, 20, 6);
}
/* Brings up the loopback interface of the caller's network namespace. */
int raise_loopback(void);
/* Fills `text` with `size` - 1 random hexadecimal digits and a NUL. */
int random_hex(char *text, size_t size);
