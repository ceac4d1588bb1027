/* SHA-256, from Nettle: it loads in a fraction of the time that libcrypto takes. */
#pragma once

#include "base/util.h"

#include <nettle/sha2.h>
#include <sys/stat.h>

struct digest {
    struct sha256_ctx state;
    uint64_t size; /* of all that has been added */
};

struct digest_hex {
    char text[2 * SHA256_DIGEST_SIZE + 1];
};

void digest_init(struct digest *digest);
void digest_add(struct digest *digest, const void *data, size_t len);
/* The same, for a callback. */
void digest_tap(void *digest, const void *data, size_t len);
/* Adds the NUL too, so that neighbouring fields cannot run together. */
void digest_add_str(struct digest *digest, const char *text);
void digest_add_u64(struct digest *digest, uint64_t value);
/* Adds what changes whenever a file is replaced or edited, without the cost of reading it. */
void digest_add_stat(struct digest *digest, const struct stat *info);
struct digest_hex digest_finish(struct digest *digest);
struct digest_hex digest_of(const void *data, size_t len);

/* These return -1 and set errno on failure. */
int digest_add_contents(struct digest *digest, int dir_fd, const char *path);
/* What is left to read of an open file. */
int digest_add_rest(struct digest *digest, int fd);
/* A file's size and contents, wherever its holes are, and without reading them. */
int digest_add_sparse(struct digest *digest, int fd);
/* As digest_add_stat(). */
int digest_add_identity(struct digest *digest, const char *path);
