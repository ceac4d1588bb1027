#include "base/digest.h"

#include "base/sparse.h"

#include <endian.h>
#include <fcntl.h>
#include <nettle/base16.h>

void digest_init(struct digest *digest)
{
    sha256_init(&digest->state);
    digest->size = 0;
}

void digest_add(struct digest *digest, const void *data, size_t len)
{
    if (len > 0)
        sha256_update(&digest->state, len, data);
    digest->size += len;
}

void digest_tap(void *digest, const void *data, size_t len)
{
    digest_add(digest, data, len);
}

void digest_add_str(struct digest *digest, const char *text)
{
    digest_add(digest, text, strlen(text) + 1);
}

void digest_add_u64(struct digest *digest, uint64_t value)
{
    value = htole64(value);
    digest_add(digest, &value, sizeof(value));
}

void digest_add_stat(struct digest *digest, const struct stat *info)
{
    digest_add_u64(digest, info->st_ino);
    digest_add_u64(digest, (uint64_t)info->st_size);
    digest_add_u64(digest, (uint64_t)info->st_ctim.tv_sec);
    digest_add_u64(digest, (uint64_t)info->st_ctim.tv_nsec);
}

struct digest_hex digest_finish(struct digest *digest)
{
    uint8_t sum[SHA256_DIGEST_SIZE];
    struct digest_hex hex = {0};

    sha256_digest(&digest->state, sizeof(sum), sum);
    base16_encode_update(hex.text, sizeof(sum), sum);
    return hex;
}

struct digest_hex digest_of(const void *data, size_t len)
{
    struct digest digest;

    digest_init(&digest);
    digest_add(&digest, data, len);
    return digest_finish(&digest);
}

int digest_add_rest(struct digest *digest, int fd)
{
    uint8_t chunk[32 * KIB];
    ssize_t n;

    while ((n = read(fd, chunk, sizeof(chunk))) > 0)
        digest_add(digest, chunk, (size_t)n);
    return (int)n;
}

int digest_add_contents(struct digest *digest, int dir_fd, const char *path)
{
    AUTO_CLOSE int fd = openat(dir_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);

    return fd < 0 ? -1 : digest_add_rest(digest, fd);
}

struct sparse_digest {
    struct digest data, layout;
    uint64_t end;
};

/* Only a gap goes into the layout, so it does not matter how the data is cut up. */
static int add_blocks(void *context, uint64_t offset, const uint8_t *data, size_t len)
{
    struct sparse_digest *file = context;

    if (offset != file->end) {
        digest_add_u64(&file->layout, file->end);
        digest_add_u64(&file->layout, offset);
    }
    digest_add(&file->data, data, len);
    file->end = offset + len;
    return 0;
}

int digest_add_sparse(struct digest *digest, int fd)
{
    struct sparse_digest file = {.end = 0};
    struct stat info;

    digest_init(&file.data);
    digest_init(&file.layout);
    if (fstat(fd, &info) < 0 || sparse_visit(fd, add_blocks, &file) < 0)
        return -1;
    digest_add_u64(digest, (uint64_t)info.st_size);
    digest_add_str(digest, digest_finish(&file.layout).text);
    digest_add_str(digest, digest_finish(&file.data).text);
    return 0;
}

int digest_add_identity(struct digest *digest, const char *path)
{
    struct stat info;

    if (stat(path, &info) < 0)
        return -1;
    digest_add_stat(digest, &info);
    return 0;
}
