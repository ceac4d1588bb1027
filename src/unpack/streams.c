#include "unpack/streams.h"

#include "base/io.h"

static int write_data(void *file, uint64_t offset, const void *data, size_t len, struct error *err)
{
    return place_write(file, offset, data, len, err);
}

static int fill_from_layer(void *reader, struct place_file *file, struct error *err)
{
    return layer_read_contents(reader, write_data, file, err);
}

struct entry streams_entry(struct layer_reader *reader)
{
    const struct layer_record *record = &reader->record;
    const bool is_hard_link = *record->first_name;

    return (struct entry){
        .path = record->path,
        .mode = record->mode,
        .uid = record->user,
        .gid = record->group,
        .time = record->time,
        .size = record->length,
        .target = is_hard_link ? record->first_name : record->names[0] ?: "",
        .is_hard_link = is_hard_link,
        .fill = fill_from_layer,
        .context = reader,
        .capabilities = record->capabilities,
    };
}

static int apply_record(const struct placer *placer, struct layer_reader *reader, struct error *err)
{
    const struct entry entry = streams_entry(reader);
    char real[PATH_MAX];

    int r = place_entry(placer, &entry, real, err);
    if (r < 0 || !S_ISDIR(entry.mode))
        return r;
    AUTO_CLOSE int folder = open_dir_at(AT_FDCWD, real);
    if (folder < 0)
        return err_sys(err, "open %.200s", real);
    return layer_prune(&reader->record, folder, err);
}

int streams_apply_layer(const struct placer *placer, FILE *stream, struct error *err)
{
    AUTO(layer_reader_done) struct layer_reader reader = {.stream = stream};

    for (;;) {
        int r = layer_read(&reader, err);
        if (r <= 0)
            return r;
        r = apply_record(placer, &reader, err);
        if (r < 0)
            return r;
    }
}
