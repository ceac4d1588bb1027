/* Notices damage to a flat folder of saved state. It is no defence against whoever can write there.
 *
 * `large_files` ends with NULL, and names those that count by their size alone, since reading them
 * would take longer than the restore.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"

int checksum_folder(int dir_fd, const char *const *large_files, struct digest_hex *ret,
                    struct error *err);

/* The same, kept in the folder. A mismatch is -EBADMSG. */
int checksum_seal(int dir_fd, const char *const *large_files, struct error *err);
int checksum_verify(int dir_fd, const char *const *large_files, struct error *err);
