#include "run/artifacts.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "client/draft.h"
#include "policy/holdback.h"
#include "wire/tree.h"

static const struct withheld notices[] = {
    [TREE_HELD_BACK] = {"held_back", "tools on the host would run or obey it", false},
    [TREE_NOT_REGULAR] = {"not_regular", "it is not a regular file", false},
    [TREE_TOO_LARGE] = {"too_large", "the artifacts together would be larger than --disk", true},
    [TREE_TOO_DEEP] = {"too_deep", "its folders are nested too deeply", true},
    [TREE_TOO_MANY] = {"too_many", "there are more than --max-artifacts", true},
};
static const struct withheld blocked = {
    "blocked",
    "a link, folder or other file in the output folder is in its way",
    true,
};

struct receiver {
    struct tree_reader reader;
    int out_fd;
    unsigned labels;
    bool with_removals;
    uint64_t bytes_left;
    uint64_t folders_left;
};

void artifacts_done(struct artifacts *artifacts)
{
    for (size_t i = 0; i < artifacts->count; i++)
        free(artifacts->items[i].path);
    free(artifacts->items);
    *artifacts = (struct artifacts){0};
}

/* Opens the folder that `path` belongs in, creating what is missing. Fails with EMLINK when the
 * allowance of folders is spent. */
static int open_parent(struct receiver *receiver, const char *path, const char **ret_name)
{
    AUTO_CLOSE int dir = open_beneath(receiver->out_fd, ".", O_PATH | O_DIRECTORY);

    for (const char *slash; dir >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        char part[NAME_MAX + 1];
        snprintf(part, sizeof(part), "%.*s", (int)(slash - path), path);

        AUTO_CLOSE int parent = take_fd(&dir);
        dir = open_beneath(parent, part, O_PATH | O_DIRECTORY);
        if (dir >= 0 || errno != ENOENT)
            continue;
        if (receiver->folders_left == 0) {
            errno = EMLINK;
        } else if (mkdirat(parent, part, 0777) == 0 || errno == EEXIST) {
            receiver->folders_left--;
            dir = open_beneath(parent, part, O_PATH | O_DIRECTORY);
        }
    }
    *ret_name = path;
    return take_fd(&dir);
}

static int store_file(struct receiver *receiver, struct artifact *artifact, struct error *err)
{
    const char *name = NULL;
    struct digest digest;
    struct stat existing;

    AUTO_CLOSE int dir = open_parent(receiver, artifact->path, &name);
    if (dir < 0 && errno != EMLINK && errno != ELOOP && errno != ENOTDIR)
        return err_sys(err, "create its folder");
    if (dir < 0 ||
        (fstatat(dir, name, &existing, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(existing.st_mode))) {
        artifact->withheld = dir < 0 && errno == EMLINK ? &notices[TREE_TOO_MANY] : &blocked;
        return 0;
    }

    AUTO_DRAFT(draft);
    int r = draft_open(&draft, dir, err);
    if (r < 0)
        return r;
    r = labels_xattr_write(draft.fd, receiver->labels, err);
    if (r < 0)
        return r;
    digest_init(&digest);
    r = tree_read_contents(&receiver->reader, draft.fd, digest_tap, &digest, err);
    if (r < 0)
        return r;
    artifact->sha256 = digest_finish(&digest);
    return draft_publish(&draft, name, err);
}

static int take_record(struct receiver *receiver, const struct tree_record *record,
                       struct artifact *artifact, struct error *err)
{
    if (record->kind == TREE_REMOVED && receiver->with_removals) {
        artifact->withheld = holdback_prefix(record->path) > 0 ? &notices[TREE_HELD_BACK] : NULL;
        return 0;
    }
    if (record->kind == TREE_DIR || record->kind == TREE_LINK || record->kind == TREE_REMOVED)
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

int artifacts_receive(struct artifacts *artifacts, FILE *stream, int out_fd,
                      const struct artifact_limits *limits, struct error *err)
{
    struct receiver receiver = {
        .reader.stream = stream,
        .out_fd = out_fd,
        .labels = limits->labels,
        .with_removals = limits->with_removals,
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
