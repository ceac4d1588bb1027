#include "wire/layer.h"

#include "base/sparse.h"

#define NS_PER_S 1000000000
#define TIME_OFFSET (4 * sizeof(uint32_t)) /* in a record, with its size */

struct layer_record layer_record_for(const char *path, const struct stat *info)
{
    return (struct layer_record){
        .mode = info->st_mode,
        .user = info->st_uid,
        .group = info->st_gid,
        .time = info->st_mtim,
        .length = S_ISREG(info->st_mode) ? (uint64_t)info->st_size : 0,
        .path = path,
        .first_name = "",
    };
}

static int stopped(struct error *err)
{
    return err_set(err, -EPIPE, "the receiver stopped reading");
}

static int emit_untapped(struct layer_writer *writer, const void *data, size_t len,
                         struct error *err)
{
    return fwrite(data, 1, len, writer->stream) != len ? stopped(err) : 0;
}

static void tap(struct layer_writer *writer, const void *data, size_t len)
{
    if (writer->tap)
        writer->tap(writer->context, data, len);
}

static int emit(struct layer_writer *writer, const void *data, size_t len, struct error *err)
{
    tap(writer, data, len);
    return emit_untapped(writer, data, len, err);
}

int layer_write_begin(struct layer_writer *writer, struct error *err)
{
    return emit(writer, &(uint32_t){htole32(LAYER_VERSION)}, sizeof(uint32_t), err);
}

static int write_record(struct layer_writer *writer, const struct layer_record *record,
                        struct error *err)
{
    static const char *const none[] = {NULL};
    AUTO_BUFFER struct buffer bytes = {0};

    buffer_put_u32(&bytes, 0);
    buffer_put_u32(&bytes, record->mode);
    buffer_put_u32(&bytes, record->user);
    buffer_put_u32(&bytes, record->group);
    buffer_put_u64(&bytes, (uint64_t)MAX(record->time.tv_sec, 0) * NS_PER_S +
                               (uint64_t)record->time.tv_nsec);
    buffer_put_u64(&bytes, record->length);
    buffer_put_str(&bytes, record->path);
    buffer_put_list(&bytes, record->names ? record->names : none);
    buffer_put_list(&bytes, record->attributes ? record->attributes : none);
    buffer_put_str(&bytes, record->first_name);
    buffer_put_u64(&bytes, record->capabilities.permitted);
    buffer_put_u64(&bytes, record->capabilities.inheritable);
    buffer_put_u32(&bytes, record->capabilities.effective);
    if (bytes.failed)
        return err_set(err, -ENOMEM, "out of memory");
    const size_t size = bytes.len - sizeof(uint32_t), past_time = TIME_OFFSET + sizeof(uint64_t);
    if (size > LAYER_RECORD_MAX_BYTES)
        return err_set(err, -E2BIG, "%s has too many entries", record->path);
    memcpy(bytes.data, &(uint32_t){htole32((uint32_t)size)}, sizeof(uint32_t));

    tap(writer, bytes.data, TIME_OFFSET);
    tap(writer, bytes.data + past_time, bytes.len - past_time);
    return emit_untapped(writer, bytes.data, bytes.len, err);
}

static int unreadable(const char *path, struct error *err)
{
    if (errno == ENODATA)
        return err_set(err, -EIO, "%s shrank while it was being copied", path);
    return err_sys(err, "read %s", path);
}

static int write_extent(struct layer_writer *writer, struct sparse_reader *file, const char *path,
                        struct error *err)
{
    const uint64_t numbers[] = {htole64(file->start), htole64(file->end - file->start)};
    struct cursor bytes = {0};

    int r = emit(writer, numbers, sizeof(numbers), err);
    for (uint64_t offset = file->start; r == 0 && offset < file->end; offset += bytes.len) {
        if (sparse_read(file, offset, &bytes) < 0)
            return unreadable(path, err);
        r = emit(writer, bytes.data, bytes.len, err);
    }
    /* It shows a receiver that the search through a long hole is going on. */
    if (r == 0 && file->start == file->end && fflush(writer->stream) != 0)
        return stopped(err);
    return r;
}

int layer_write(struct layer_writer *writer, struct layer_record record, const struct stat *info,
                int fd, struct error *err)
{
    AUTO(sparse_reader_done) struct sparse_reader file = {.fd = fd, .size = record.length};

    if (link_table_meet(&writer->links, record.path, info, &record.first_name) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    const bool has_contents = S_ISREG(record.mode) && !*record.first_name;
    if (has_contents && file_capabilities_read(fd, &record.capabilities) < 0)
        return err_sys(err, "read the capabilities of %s", record.path);

    int r = write_record(writer, &record, err);
    while (r == 0 && has_contents && file.end < file.size) {
        if (sparse_next(&file) < 0)
            return unreadable(record.path, err);
        r = write_extent(writer, &file, record.path, err);
    }
    return r;
}

int layer_write_end(struct layer_writer *writer, struct error *err)
{
    int r = emit(writer, &(uint32_t){0}, sizeof(uint32_t), err);
    if (r < 0)
        return r;
    return fflush(writer->stream) != 0 ? stopped(err) : 0;
}

void layer_writer_done(struct layer_writer *writer)
{
    link_table_done(&writer->links);
}
