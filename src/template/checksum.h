/* Notices damage to a flat folder of saved state. It is no defence against whoever can write there.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"

#define HEAP_FILE "heap-v1.img" /* see keeper/heap_file.h */

/* XXH3, of every file's name and of every byte. */
int checksum_folder(int dir_fd, struct digest_hex *ret, struct error *err);

/* The same, kept in the folder. A mismatch is -EBADMSG. */
int checksum_write(int dir_fd, struct error *err);
int checksum_verify(int dir_fd, struct error *err);

/* In place of checksum_write(), for state that is read back at once, from the host's memory. The
 * waiver lapses when the host reboots, since the files may then be torn. */
int checksum_waive(int dir_fd, struct error *err);
/* Returns 1 if the folder needs checksum_verify(), and 0 if that is waived. Fails if it has
 * anything but regular files. */
int checksum_is_due(int dir_fd, struct error *err);
