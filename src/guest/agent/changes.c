#include "guest/agent/changes.h"

#include "base/clock.h"
#include "base/io.h"
#include "guest/agent/survey.h"

/* A smaller file is read at once, so that it does not matter if it shrinks. A larger one is left
 * for later while it is being written, or copying it again and again would hold up all the rest. */
#define LARGE_BYTES (8 * MIB)
#define QUIET_MS 300
#define TICK_MS 50 /* two writes this close together may give a file the same times */

struct sender {
    FILE *stream;
    const struct get_request *request;
    uint64_t bytes_left;
    bool has_waited;
};

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

/* What tools install lies deeper, as a rule, than what is written by hand. */
static int by_importance(const void *first, const void *second)
{
    const struct finding *a = first, *b = second;
    size_t depths[] = {depth_of(a->path), depth_of(b->path)};

    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (depths[0] != depths[1])
        return depths[0] < depths[1] ? -1 : 1;
    return strcmp(a->path, b->path);
}

static int send_notice(struct sender *sender, enum tree_kind kind, const char *path,
                       uint64_t length, struct error *err)
{
    const struct tree_record record = {kind, .length = length, .path = path, .target = ""};

    return tree_write(sender->stream, &record, err);
}

static bool was_changed_within(const struct stat *info, int64_t ms)
{
    return llabs(clock_date_ms() - info->st_ctim.tv_sec * 1000 - info->st_ctim.tv_nsec / 1000000) <
           ms;
}

static int send_contents(struct sender *sender, struct tree_record *record, int fd,
                         struct error *err)
{
    AUTO_BUFFER struct buffer contents = {0};

    if (record->length > LARGE_BYTES)
        return tree_write_contents(sender->stream, record, fd, NULL, NULL, err);
    if (!buffer_reserve(&contents, record->length + 1))
        return err_set(err, -ENOMEM, "out of memory");
    for (ssize_t n = 1; n > 0 && contents.len < record->length; contents.len += (size_t)n) {
        n = read(fd, contents.data + contents.len, record->length - contents.len);
        if (n < 0)
            return err_sys(err, "read %s", record->path);
    }
    record->length = contents.len;
    int r = tree_write(sender->stream, record, err);
    if (r == 0 && fwrite(contents.data, 1, contents.len, sender->stream) != contents.len)
        return err_set(err, -EPIPE, "the receiver stopped reading");
    return r;
}

static uint32_t flags_of(const struct finding *finding)
{
    return finding->rank == RANK_IGNORED ? TREE_IS_IGNORED : 0;
}

static int send_link(struct sender *sender, struct finding *finding, struct error *err)
{
    char target[PATH_MAX] = {0};
    const struct tree_record record = {TREE_LINK, .path = finding->path, .target = target,
                                       .flags = flags_of(finding)};

    /* If it has just been replaced or removed, the next survey says what became of it. */
    if (readlink(finding->path, target, sizeof(target) - 1) < 0)
        return 0;
    return tree_write(sender->stream, &record, err);
}

/* Waits once, so that a file which a command has just finished is not taken for a busy one. */
static bool is_being_written(struct sender *sender, int fd, struct stat *info)
{
    const uint32_t flags = sender->request->flags;

    if (!(flags & GET_FOLLOW) || flags & GET_LAST || (uint64_t)info->st_size <= LARGE_BYTES ||
        !was_changed_within(info, QUIET_MS))
        return false;
    if (sender->has_waited)
        return true;
    sender->has_waited = true;
    usleep((QUIET_MS + TICK_MS) * 1000);
    return fstat(fd, info) < 0 || was_changed_within(info, QUIET_MS);
}

static int send_file(struct sender *sender, struct finding *finding, struct error *err)
{
    struct stat info = {.st_size = finding->stamp.size};
    AUTO_CLOSE int fd =
        finding->was_sent ? -1 : open_beneath(AT_FDCWD, finding->path, TREE_OPEN_FLAGS);

    if (!finding->was_sent && fd < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP)
        return err_sys(err, "open %s", finding->path);
    /* If it has just been replaced or removed, the next survey says what became of it. */
    bool is_there = fd >= 0 && fstat(fd, &info) == 0 && S_ISREG(info.st_mode);
    bool is_busy = is_there && is_being_written(sender, fd, &info);
    /* By apparent size: a sparse file would fill the host's disk just the same. */
    if ((uint64_t)info.st_size > sender->bytes_left) {
        finding->was_sent = false;
        return send_notice(sender, TREE_TOO_LARGE, finding->path, 0, err);
    }
    sender->bytes_left -= (uint64_t)info.st_size;

    struct tree_record record = tree_record_for(TREE_FILE, finding->path, &info);
    record.flags = flags_of(finding);
    if (!is_there || is_busy) {
        finding->is_due = !finding->was_sent;
        record.kind = TREE_KEPT;
        return tree_write(sender->stream, &record, err);
    }
    finding->was_sent = true;
    finding->stamp = stamp_of(&info);
    if (was_changed_within(&info, TICK_MS))
        finding->stamp.inode = 0;
    return send_contents(sender, &record, fd, err);
}

static int send_findings(struct sender *sender, struct survey *survey, struct error *err)
{
    uint64_t excess = survey->uncounted, room = sender->request->max_files;
    const char *first_excess = NULL;
    size_t count = 0;
    struct finding *findings = survey_findings(survey, &count);

    if (count == 0)
        return 0;
    qsort(findings, count, sizeof(*findings), by_importance);
    for (size_t i = 0; i < count && findings[i].rank != RANK_UNTOLD; i++) {
        struct finding *finding = &findings[i];
        int r = 0;

        finding->is_due = false;
        room += finding->rank == RANK_INPUT && sender->request->flags & GET_FOLLOW;
        if (i >= room) {
            finding->was_sent = false;
            excess += finding->rank != RANK_REMARK;
            first_excess = first_excess ?: finding->path;
        } else if (finding->kind == TREE_FILE) {
            r = send_file(sender, finding, err);
        } else if (finding->kind == TREE_LINK) {
            r = send_link(sender, finding, err);
        } else {
            r = send_notice(sender, finding->kind, finding->path, 0, err);
        }
        if (r < 0)
            return r;
    }
    if (excess == 0)
        return 0;
    return send_notice(sender, TREE_TOO_MANY, first_excess ?: findings[count - 1].path, excess,
                       err);
}

int changes_pack(FILE *stream, const struct files_place *place, const struct get_request *request,
                 struct error *err)
{
    AUTO(survey_done) struct survey survey = {.place = place, .request = request};
    struct sender sender = {stream, request, .bytes_left = request->max_bytes};

    int r = survey_take(&survey, err);
    if (r < 0)
        return r;
    if (survey.is_as_before) {
        r = send_notice(&sender, TREE_AS_BEFORE, "-", 0, err);
    } else {
        r = send_findings(&sender, &survey, err);
        if (r == 0)
            survey_remember(&survey);
    }
    return r < 0 ? r : tree_write_end(stream, err);
}
