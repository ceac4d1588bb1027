#include "wire/layer.h"

#include "base/walk.h"

#define NS_PER_S 1000000000
#define CHUNK_BYTES (64 * KIB)

static int damaged(struct error *err)
{
    return err_set(err, -EINVAL, "the stream of files is damaged");
}

static int fetch(struct layer_reader *reader, void *data, size_t len, struct error *err)
{
    if (fread(data, 1, len, reader->stream) != len)
        return err_set(err, -EINVAL, "the stream of files is cut short");
    return 0;
}

static int fetch_u32(struct layer_reader *reader, uint32_t *ret, struct error *err)
{
    uint32_t value = 0;

    int r = fetch(reader, &value, sizeof(value), err);
    *ret = le32toh(value);
    return r;
}

static int fetch_version(struct layer_reader *reader, struct error *err)
{
    int r = fetch_u32(reader, &reader->version, err);
    if (r < 0)
        return r;
    if (reader->version > LAYER_VERSION)
        return err_set(err, -EINVAL,
                       "the saved files are of version %u, which needs a later release",
                       reader->version);
    return reader->version == 0 ? damaged(err) : 0;
}

static void forget_record(struct layer_record *record)
{
    free(record->names);
    free(record->attributes);
    *record = (struct layer_record){.path = "", .first_name = ""};
}

static bool take_record(struct cursor bytes, uint32_t version, struct layer_record *record)
{
    record->mode = cursor_u32(&bytes);
    record->user = cursor_u32(&bytes);
    record->group = cursor_u32(&bytes);
    uint64_t time_ns = cursor_u64(&bytes);
    record->time = (struct timespec){(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};
    record->length = cursor_u64(&bytes);
    record->path = cursor_str(&bytes);
    record->names = cursor_list(&bytes);
    record->attributes = cursor_list(&bytes);
    if (version > 1) {
        record->first_name = cursor_str(&bytes);
        record->capabilities.permitted = cursor_u64(&bytes);
        record->capabilities.inheritable = cursor_u64(&bytes);
        record->capabilities.effective = cursor_u32(&bytes) != 0;
    }
    if (*record->first_name && (*record->first_name != '/' || S_ISDIR(record->mode)))
        return false;
    return cursor_finished(&bytes) && *record->path == '/' && record->length <= INT64_MAX;
}

int layer_read(struct layer_reader *reader, struct error *err)
{
    struct layer_record *record = &reader->record;
    uint32_t size;

    int r = reader->version == 0 ? fetch_version(reader, err)
                                 : layer_read_contents(reader, NULL, NULL, err);
    if (r < 0)
        return r;
    forget_record(record);
    r = fetch_u32(reader, &size, err);
    if (r < 0 || size == 0)
        return r;
    if (size > LAYER_RECORD_MAX_BYTES)
        return damaged(err);

    uint8_t *room = buffer_reserve(&reader->bytes, size);
    if (!room)
        return err_set(err, -ENOMEM, "out of memory");
    r = fetch(reader, room, size, err);
    if (r < 0)
        return r;
    if (!take_record(cursor_over(room, size), reader->version, record))
        return damaged(err);
    reader->has_unread_contents = S_ISREG(record->mode) && !*record->first_name;
    return 1;
}

/* Moves on from the extent that `end` is the end of. */
static int fetch_extent(struct layer_reader *reader, uint64_t *start, uint64_t *end,
                        struct error *err)
{
    const uint64_t file_length = reader->record.length;
    uint64_t numbers[] = {0, htole64(file_length)};

    int r = reader->version > 1 ? fetch(reader, numbers, sizeof(numbers), err) : 0;
    if (r < 0)
        return r;
    const uint64_t offset = le64toh(numbers[0]), length = le64toh(numbers[1]);
    if (offset < *end || offset > file_length || length > file_length - offset)
        return damaged(err);
    *start = offset;
    *end = offset + length;
    return 0;
}

int layer_read_contents(struct layer_reader *reader, layer_data_fn take, void *context,
                        struct error *err)
{
    const uint64_t length = reader->has_unread_contents ? reader->record.length : 0;
    uint8_t chunk[CHUNK_BYTES];

    reader->has_unread_contents = false;
    for (uint64_t offset = 0, end = 0; offset < length;) {
        int r = offset == end ? fetch_extent(reader, &offset, &end, err) : 0;
        if (r < 0)
            return r;
        const size_t len = MIN(end - offset, sizeof(chunk));
        r = fetch(reader, chunk, len, err);
        if (r < 0)
            return r;
        r = take && len > 0 ? take(context, offset, chunk, len, err) : 0;
        if (r < 0)
            return r;
        offset += len;
    }
    return 0;
}

void layer_reader_done(struct layer_reader *reader)
{
    forget_record(&reader->record);
    buffer_done(&reader->bytes);
}

struct kept_names {
    const char **sorted;
    size_t count;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int prune_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct kept_names *kept = context;

    if (bsearch(&entry->name, kept->sorted, kept->count, sizeof(char *), compare_names))
        return 0;
    return remove_tree(entry->dir_fd, entry->name, err);
}

int layer_prune(const struct layer_record *record, int folder_fd, struct error *err)
{
    struct kept_names kept = {record->names, 0};

    while (kept.sorted[kept.count])
        kept.count++;
    qsort(kept.sorted, kept.count, sizeof(char *), compare_names);
    return walk_dir(folder_fd, prune_entry, &kept, err);
}
