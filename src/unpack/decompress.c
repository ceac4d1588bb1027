#include "unpack/decompress.h"

#include "base/io.h"

#define READ_BYTES (256 * KIB)

/* Any other answer means that libarchive would start a program to do it. */
int decompress_support(struct archive *archive, struct error *err)
{
    if (!archive || archive_read_support_filter_gzip(archive) != ARCHIVE_OK ||
        archive_read_support_filter_bzip2(archive) != ARCHIVE_OK ||
        archive_read_support_filter_xz(archive) != ARCHIVE_OK ||
        archive_read_support_filter_zstd(archive) != ARCHIVE_OK)
        return err_set(err, -ENOTSUP, "this libarchive lacks gzip, bzip2, xz or zstd");
    return 0;
}

static int write_plain(const struct placer *placer, struct archive *archive, struct error *err)
{
    AUTO_CLOSE int fd = open("/" UNPACK_PLAIN, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    const void *data;
    la_int64_t offset;
    size_t len;

    if (fd < 0)
        return err_sys(err, "create a file");
    for (int status;
         (status = archive_read_data_block(archive, &data, &len, &offset)) != ARCHIVE_EOF;) {
        if (status != ARCHIVE_OK)
            return tar_damaged(archive, err);
        int r = place_spend_bytes(placer, len, err);
        if (r < 0)
            return r;
        if (write_all(fd, data, len) < 0)
            return err_sys(err, "write what it holds");
    }
    return 0;
}

int decompress(const struct placer *placer, int fd, struct error *err)
{
    AUTO_ARCHIVE struct archive *archive = archive_read_new();
    struct archive_entry *whole;

    int r = decompress_support(archive, err);
    if (r < 0)
        return r;
    if (archive_read_support_format_raw(archive) != ARCHIVE_OK ||
        archive_read_open_fd(archive, fd, READ_BYTES) != ARCHIVE_OK ||
        archive_read_next_header(archive, &whole) != ARCHIVE_OK)
        return tar_damaged(archive, err);
    if (archive_filter_code(archive, 0) == ARCHIVE_FILTER_NONE)
        return 0;
    return write_plain(placer, archive, err);
}
