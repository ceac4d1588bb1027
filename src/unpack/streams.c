#include "unpack/streams.h"

#include "base/io.h"
#include "base/users.h"
#include "wire/tree.h"

#define NS_PER_S 1000000000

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

static int fill(void *context, struct place_file *file, struct error *err)
{
    struct tree_reader *reader = context;
    uint8_t chunk[64 * KIB];
    int r = 0;

    for (uint64_t offset = 0, len; r == 0 && reader->unread > 0; offset += len) {
        len = fread(chunk, 1, MIN(reader->unread, sizeof(chunk)), reader->stream);
        if (len == 0)
            return err_set(err, -EPIPE, "the stream of files ended early");
        reader->unread -= len;
        r = place_write(file, offset, chunk, len, err);
    }
    return r;
}

static int find_owner(struct placer *placer, const char *text, struct error *err)
{
    struct user owner;

    int r = user_find(text, &owner, err);
    placer->uid = owner.uid;
    /* A bare number is the group's too. */
    placer->gid = text[strspn(text, "0123456789")] ? owner.gid : owner.uid;
    return r;
}

int streams_copy(struct placer *placer, FILE *stream, char *const words[4], struct error *err)
{
    static const mode_t types[] = {
        [TREE_FILE] = S_IFREG, [TREE_DIR] = S_IFDIR, [TREE_LINK] = S_IFLNK};
    struct tree_reader reader = {.stream = stream};
    char folder[PATH_MAX], path[PATH_MAX], real[PATH_MAX];
    const char *to = words[0], *mode = words[3];
    struct tree_record record;
    struct stat info;

    bool renames = str_equal(words[1], "file") && !(stat(to, &info) == 0 && S_ISDIR(info.st_mode));
    int r = find_owner(placer, words[2], err);
    if (r < 0)
        return r;
    if (!renames) {
        r = place_folder(placer, to, folder, err);
        if (r < 0)
            return r;
    }

    for (;;) {
        r = tree_read(&reader, &record, err);
        if (r < 0 || record.kind == TREE_END)
            return r;
        if (record.kind > TREE_LINK ||
            (renames ? path_format(path, "%s", to)
                     : path_format(path, "%s/%s", folder, record.path)) < 0)
            return err_set(err, -EINVAL, "%.200s cannot be copied there", record.path);
        const struct entry entry = {
            path,
            types[record.kind] | (*mode ? (mode_t)strtoul(mode, NULL, 8) : record.mode),
            placer->uid,
            placer->gid,
            {(time_t)(record.mtime_ns / NS_PER_S), (long)(record.mtime_ns % NS_PER_S)},
            record.length,
            record.target,
            .merges = true,
            .fill = fill,
            .context = &reader};
        r = place_entry(placer, &entry, real, err);
        if (r < 0)
            return r;
    }
}
