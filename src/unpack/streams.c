#include "unpack/streams.h"

#include "base/io.h"
#include "base/users.h"
#include "wire/layer.h"
#include "wire/tree.h"

#define NS_PER_S 1000000000

static int fill(void *reader, int fd, struct error *err)
{
    return tree_read_contents(reader, fd, NULL, NULL, err);
}

static bool take_number(FILE *stream, uint32_t *ret)
{
    bool whole = fread(ret, sizeof(*ret), 1, stream) == 1;

    *ret = whole ? le32toh(*ret) : 0;
    return whole;
}

static int apply_record(const struct placer *placer, FILE *stream, struct cursor bytes,
                        struct error *err)
{
    AUTO(layer_record_done) struct layer_record record;
    char real[PATH_MAX];

    int r = layer_record_take(bytes, &record, err);
    if (r < 0)
        return r;
    const struct entry entry = {
        record.path,
        record.mode,
        record.user,
        record.group,
        record.time,
        record.length,
        record.names[0] ?: "",
        .fill = fill,
        .context = &(struct tree_reader){.stream = stream, .unread = record.length}};
    r = place_entry(placer, &entry, real, err);
    AUTO_CLOSE int folder = r == 0 && S_ISDIR(record.mode) ? open_dir_at(AT_FDCWD, real) : -1;
    return folder < 0 ? r : layer_prune(&record, folder, err);
}

int streams_apply_layer(const struct placer *placer, FILE *stream, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    uint32_t number;

    bool valid = take_number(stream, &number) && number == LAYER_VERSION;
    while (valid && take_number(stream, &number) && number <= LAYER_RECORD_MAX_BYTES) {
        if (number == 0)
            return 0;
        uint8_t *room = buffer_reserve(&bytes, number);
        valid = room && fread(room, number, 1, stream) == 1;
        int r = valid ? apply_record(placer, stream, cursor_over(room, number), err) : 0;
        if (r < 0)
            return r;
    }
    return err_set(err, -EBADMSG, "the step's files are damaged; build again with --force");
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
