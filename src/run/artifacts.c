#include "run/artifacts.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "client/draft.h"
#include "policy/holdback.h"

static const struct withheld notices[] = {
    [TREE_HELD_BACK] = {"held_back", "tools on the host would run or obey it", false},
    [TREE_NOT_REGULAR] = {"not_regular", "it is not a regular file", false},
    [TREE_TOO_LARGE] = {"too_large", "the artifacts together would be larger than --disk", true},
    [TREE_TOO_DEEP] = {"too_deep", "its folders are nested too deeply", true},
    [TREE_TOO_MANY] = {"too_many", "there are more than --max-artifacts", true},
    [TREE_IGNORED] = {"ignored", "git ignores it", false},
};
static const struct withheld blocked = {
    "blocked",
    "a link, folder or other file in the output folder is in its way",
    true,
};

struct receiver {
    struct tree_reader reader;
    int out_fd;
    const struct artifact_sink *sink; /* in its place, or NULL */
    uint64_t path_bytes_left;
    unsigned labels;
    bool with_removals, omits_digests;
    uint64_t bytes_left;
    uint64_t folders_left;
};

void artifacts_done(struct artifacts *artifacts)
{
    for (size_t i = 0; i < artifacts->count; i++) {
        free(artifacts->items[i].path);
        free(artifacts->items[i].target);
    }
    free(artifacts->items);
    *artifacts = (struct artifacts){0};
}

/* Opens the folder that `path` belongs in, creating what is missing. Fails with EMLINK when the
 * allowance of folders is spent. */
static int open_parent(int out_fd, const char *path, uint64_t *folders_left)
{
    char folder[PATH_MAX];

    if (path_format(folder, "%.*s.", (int)(basename(path) - path), path) < 0)
        return -1;
    AUTO_CLOSE int dir = open_beneath(out_fd, folder, O_PATH | O_DIRECTORY);
    if (dir >= 0 || errno != ENOENT)
        return take_fd(&dir);

    dir = open_beneath(out_fd, ".", O_PATH | O_DIRECTORY);
    for (const char *slash; dir >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        char part[NAME_MAX + 1];
        snprintf(part, sizeof(part), "%.*s", (int)(slash - path), path);

        AUTO_CLOSE int parent = take_fd(&dir);
        dir = open_beneath(parent, part, O_PATH | O_DIRECTORY);
        if (dir >= 0 || errno != ENOENT)
            continue;
        if (*folders_left == 0) {
            errno = EMLINK;
        } else if (mkdirat(parent, part, 0777) == 0 || errno == EEXIST) {
            --*folders_left;
            dir = open_beneath(parent, part, O_PATH | O_DIRECTORY);
        }
    }
    return take_fd(&dir);
}

int artifacts_open_place(struct artifact_place *place, int out_fd, const char *path,
                         uint64_t *folders_left, struct error *err)
{
    struct stat existing;

    *place = (struct artifact_place){open_parent(out_fd, path, folders_left), basename(path), NULL};
    if (place->dir_fd < 0 && errno != EMLINK && errno != ELOOP && errno != ENOTDIR)
        return err_sys(err, "create its folder");
    if (place->dir_fd < 0)
        place->withheld = errno == EMLINK ? &notices[TREE_TOO_MANY] : &blocked;
    else if (fstatat(place->dir_fd, place->name, &existing, AT_SYMLINK_NOFOLLOW) == 0 &&
             !S_ISREG(existing.st_mode))
        place->withheld = &blocked;
    return 0;
}

void artifact_place_done(struct artifact_place *place)
{
    close_fd(&place->dir_fd);
}

const struct withheld *artifacts_notice(enum tree_kind kind)
{
    return kind < ARRAY_LEN(notices) && notices[kind].reason ? &notices[kind] : NULL;
}

static int store_file(struct receiver *receiver, struct artifact *artifact, struct error *err)
{
    AUTO(artifact_place_done) struct artifact_place place = {.dir_fd = -1};
    struct digest digest;

    int r = artifacts_open_place(&place, receiver->out_fd, artifact->path, &receiver->folders_left,
                                 err);
    artifact->withheld = place.withheld;
    if (r < 0 || place.withheld)
        return r;

    AUTO_DRAFT(draft);
    r = draft_open(&draft, place.dir_fd, err);
    if (r < 0)
        return r;
    r = labels_xattr_write(draft.fd, receiver->labels, err);
    if (r < 0)
        return r;
    digest_init(&digest);
    r = tree_read_contents(&receiver->reader, draft.fd, receiver->omits_digests ? NULL : digest_tap,
                           &digest, err);
    if (r < 0)
        return r;
    if (!receiver->omits_digests)
        artifact->sha256 = digest_finish(&digest);
    return draft_publish(&draft, place.name, err);
}

struct pouring {
    const struct artifact_sink *sink;
    struct digest digest;
    int failure;
    struct error *err;
};

static void pour(void *context, const void *data, size_t len)
{
    struct pouring *pouring = context;

    digest_add(&pouring->digest, data, len);
    if (pouring->failure == 0)
        pouring->failure = pouring->sink->take(pouring->sink->context, data, len, pouring->err);
}

static int pour_file(struct receiver *receiver, struct artifact *artifact, struct error *err)
{
    struct pouring pouring = {receiver->sink, .err = err};

    digest_init(&pouring.digest);
    int r = tree_read_contents(&receiver->reader, -1, pour, &pouring, err);
    if (r < 0)
        return r;
    artifact->sha256 = digest_finish(&pouring.digest);
    return pouring.failure;
}

static int take_record(struct receiver *receiver, const struct tree_record *record,
                       struct artifact *artifact, struct error *err)
{
    /* A file that went as it was being sent is as good as removed. */
    if ((record->kind == TREE_REMOVED || record->kind == TREE_KEPT) && receiver->with_removals) {
        artifact->withheld = holdback_prefix(record->path) > 0 ? &notices[TREE_HELD_BACK] : NULL;
        return 0;
    }
    if (record->kind == TREE_LINK && receiver->with_removals) {
        artifact->withheld = &notices[TREE_NOT_REGULAR];
        artifact->target = strdup(record->target);
        return artifact->target ? 0 : err_set(err, -ENOMEM, "out of memory");
    }
    if (record->kind != TREE_FILE && !artifacts_notice(record->kind))
        return err_set(err, -EPROTO, "the guest sent a folder or a link");
    if (record->kind != TREE_FILE) {
        artifact->withheld = &notices[record->kind];
        artifact->count = record->kind == TREE_TOO_MANY ? record->length : 1;
        return 0;
    }
    if (record->length > receiver->bytes_left)
        return err_set(err, -EPROTO, "the guest sent more bytes than it may");
    receiver->bytes_left -= record->length;
    artifact->is_executable = record->mode & S_IXUSR;

    if (holdback_prefix(record->path) > 0) {
        artifact->withheld = &notices[TREE_HELD_BACK];
        return 0;
    }
    if (receiver->sink)
        return pour_file(receiver, artifact, err);
    return store_file(receiver, artifact, err);
}

static struct artifact *next_slot(struct artifacts *artifacts)
{
    if (artifacts->count == artifacts->capacity) {
        size_t capacity = MAX(2 * artifacts->capacity, 8);
        struct artifact *items = reallocarray(artifacts->items, capacity, sizeof(*items));
        if (!items)
            return NULL;
        artifacts->items = items;
        artifacts->capacity = capacity;
    }
    return &artifacts->items[artifacts->count];
}

int artifacts_add(struct artifacts *artifacts, const char *path, const struct withheld *withheld,
                  uint64_t count, struct error *err)
{
    struct artifact *artifact = next_slot(artifacts);
    char *copy = artifact ? strdup(path) : NULL;

    if (!copy)
        return err_set(err, -ENOMEM, "out of memory");
    *artifact = (struct artifact){.path = copy, .withheld = withheld, .count = count};
    artifacts->count++;
    return 0;
}

static int receive(struct artifacts *artifacts, FILE *stream, int out_fd,
                   const struct artifact_sink *sink, const struct artifact_limits *limits,
                   struct error *err)
{
    struct receiver receiver = {
        .reader.stream = stream,
        .out_fd = out_fd,
        .sink = sink,
        .path_bytes_left = sink ? sink->path_bytes : UINT64_MAX,
        .labels = limits->labels,
        .with_removals = limits->with_removals,
        .omits_digests = limits->omits_digests,
        .bytes_left = limits->bytes,
        .folders_left = limits->files,
    };
    struct tree_record record;

    for (;;) {
        int r = tree_read(&receiver.reader, &record, err);
        if (r < 0 || record.kind == TREE_END)
            return r;
        /* The notice that there are too many is the one entry past the count. */
        if (artifacts->count >= limits->files + (record.kind == TREE_TOO_MANY))
            return err_set(err, -EPROTO, "the guest sent more files than it may");
        if (strlen(record.path) > receiver.path_bytes_left)
            return err_set(err, -EFBIG, "their paths are too long in all; put them in an archive");
        receiver.path_bytes_left -= strlen(record.path);

        struct artifact *artifact = next_slot(artifacts);
        AUTO_FREE char *path = strdup(record.path);
        if (!artifact || !path)
            return err_set(err, -ENOMEM, "out of memory");
        *artifact = (struct artifact){.path = path, .size = record.length, .count = 1};
        r = take_record(&receiver, &record, artifact, err);
        if (r < 0)
            return err_wrap(err, r, "%s", path);
        path = NULL; /* the list's now */
        artifacts->count++;
    }
}

int artifacts_receive(struct artifacts *artifacts, FILE *stream, int out_fd,
                      const struct artifact_limits *limits, struct error *err)
{
    return receive(artifacts, stream, out_fd, NULL, limits, err);
}

int artifacts_receive_into(struct artifacts *artifacts, FILE *stream,
                           const struct artifact_sink *sink, const struct artifact_limits *limits,
                           struct error *err)
{
    return receive(artifacts, stream, -1, sink, limits, err);
}
