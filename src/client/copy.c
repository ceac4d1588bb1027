#include "client/copy.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/walk.h"
#include "client/draft.h"
#include "client/files.h"
#include "policy/holdback.h"
#include "wire/batch.h"

struct sender {
    const struct http_peer *peer;
    unsigned labels;
    char top[PATH_MAX]; /* in the sandbox */
    bool takes_batches;
    struct buffer batch; /* what has not been sent yet */
    size_t batch_count;
    unsigned batch_labels;
};

static void sender_done(struct sender *sender)
{
    buffer_done(&sender->batch);
}

static int send_batch(struct sender *sender, struct error *err)
{
    int r = 0;

    if (sender->batch.len > 0 || sender->batch.failed)
        r = files_put_batch(sender->peer, sender->top, &sender->batch, sender->batch_labels, err);
    sender->batch.len = sender->batch_count = 0;
    return r;
}

/* Leaves the batch ready for one more record, which has these labels. */
static int make_room(struct sender *sender, unsigned labels, struct error *err)
{
    bool is_full =
        sender->batch.len >= BATCH_FULL_BYTES || sender->batch_count == BATCH_MAX_RECORDS;

    int r = is_full || labels != sender->batch_labels ? send_batch(sender, err) : 0;
    sender->batch_labels = labels;
    sender->batch_count++;
    return r;
}

static int send_file(struct sender *sender, const struct walk_entry *entry, const char *path,
                     struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return err_sys(err, "open %s", entry->path);

    const unsigned labels = sender->labels | labels_xattr_read(fd);
    int r = make_room(sender, labels, err);
    if (r < 0 || (sender->takes_batches && batch_put_file(&sender->batch, entry->path, fd)))
        return r;
    r = send_batch(sender, err); /* which may have its folder */
    if (r < 0)
        return r;
    return files_put(sender->peer, path, fd, labels, err);
}

/* A folder, or a link to `target`. */
static int send_record(struct sender *sender, const struct walk_entry *entry, const char *path,
                       const char *target, struct error *err)
{
    struct tree_record record =
        tree_record_for(*target ? TREE_LINK : TREE_DIR, entry->path, &entry->info);

    if (!sender->takes_batches && *target) {
        int r = files_put_link(sender->peer, path, target, sender->labels, err);
        return r < 0 ? err_wrap(err, r, "copy the link %s", entry->path) : 0;
    }
    if (!sender->takes_batches)
        return files_put_folder(sender->peer, path, entry->info.st_mode, err);
    int r = make_room(sender, sender->labels, err);
    record.target = target;
    tree_put(&sender->batch, &record);
    return r;
}

static int send_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    struct sender *sender = context;
    char path[PATH_MAX], target[PATH_MAX] = {0};

    if (path_format(path, "%s/%s", sender->top, entry->path) < 0)
        return err_sys(err, "name %s", entry->path);
    if (is_state_folder(&entry->info)) {
        say("left out %s: it is Cloche's state folder, which holds keys", entry->path);
        return WALK_SKIP;
    }
    switch (entry->info.st_mode & S_IFMT) {
    case S_IFREG:
        return send_file(sender, entry, path, err);
    case S_IFDIR:
        return send_record(sender, entry, path, "", err);
    case S_IFLNK:
        if (readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
            return err_sys(err, "read the link %s", entry->path);
        return send_record(sender, entry, path, target, err);
    default:
        say("left out %s: it is not a file, folder or link", entry->path);
        return 0;
    }
}

static int send_folder(struct sender *sender, int fd, mode_t mode, struct error *err)
{
    json_auto_t *made = NULL;

    int r = files_put_folder(sender->peer, sender->top, mode, err);
    if (r < 0)
        return r;
    r = files_stat(sender->peer, sender->top, &made, err);
    if (r < 0)
        return r;
    sender->takes_batches = files_takes_batches(made);
    r = walk_tree(fd, "", send_entry, sender, err);
    if (r < 0)
        return r;
    return send_batch(sender, err);
}

int copy_in(const struct http_peer *peer, int fd, const char *name, const char *to, unsigned labels,
            struct error *err)
{
    AUTO(sender_done) struct sender sender = {peer, .labels = labels};
    json_auto_t *there = NULL;
    struct stat info;

    if (fstat(fd, &info) < 0)
        return err_sys(err, "examine %s", name);
    int r = files_stat(peer, to, &there, err);
    if (r < 0 && r != -ENOENT)
        return r;
    bool into = files_is_folder(there) || (*to && to[strlen(to) - 1] == '/');
    if (path_format(sender.top, "%s%s%s", *to ? to : ".", into ? "/" : "", into ? name : "") < 0)
        return err_sys(err, "name the copy");
    if (!S_ISDIR(info.st_mode))
        return files_put(peer, sender.top, fd, labels | labels_xattr_read(fd), err);
    return send_folder(&sender, fd, info.st_mode, err);
}

static int publish(struct draft *draft, unsigned labels, const char *name, struct error *err)
{
    int r = labels_xattr_write(draft->fd, labels, err);
    if (r < 0)
        return r;
    r = draft_publish(draft, name, err);
    return r < 0 ? err_wrap(err, r, "%s", name) : 0;
}

static int receive_file(struct copy_out *copy, const char *path, int folder, const char *name,
                        struct error *err)
{
    unsigned labels = 0;
    AUTO_DRAFT(draft);

    int r = draft_open(&draft, folder, err);
    if (r < 0)
        return err_wrap(err, r, "%s", name);
    r = files_get(copy->peer, path, draft.fd, &copy->room, err);
    if (r < 0)
        return r;
    /* After the contents, which the labels must cover. */
    r = copy->read_labels(copy->peer, &labels, err);
    if (r < 0)
        return r;
    return publish(&draft, labels, name, err);
}

/* Says why, but only for the top of a folder that is held back. */
static bool is_left_out(const json_t *entry, const char *relative)
{
    size_t held = holdback_prefix(relative);
    bool is_link = json_is_true(json_object_get(entry, "isSymlink"));

    if (held && !relative[held])
        say("left out %s: the host's tools would run or obey it", relative);
    else if (!held && is_link)
        say("left out %s: it is a link", relative);
    return held || is_link;
}

static size_t depth_of(const char *path)
{
    size_t depth = 0;

    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

static int make_folder(int parent, const char *name)
{
    return mkdirat(parent, name, 0777) < 0 && errno != EEXIST ? -1 : 0;
}

/* For a folder that comes out. */
struct receiver {
    struct copy_out *copy;
    const char *from; /* its whole path in the sandbox */
    int top;          /* its copy */
    bool takes_batches;
    struct buffer wanted; /* the files that have not been asked for yet */
    size_t wanted_count;
    uint64_t wanted_bytes; /* of the answer, if the list is right */
    struct cursor answer;
    unsigned labels; /* of that */
};

static void receiver_done(struct receiver *receiver)
{
    close_fd(&receiver->top);
    buffer_done(&receiver->wanted);
}

/* A path is the guest's word, so it is followed only downwards, and through no link. */
static int open_parent(const struct receiver *receiver, const char *relative, struct error *err)
{
    char path[PATH_MAX];

    path_format(path, "%.*s.", (int)(basename(relative) - relative), relative);
    int fd = open_beneath(receiver->top, path, O_RDONLY | O_DIRECTORY);
    return fd < 0 ? err_sys(err, "create %s", relative) : fd;
}

static int receive_alone(const struct receiver *receiver, const char *relative, struct error *err)
{
    char path[PATH_MAX];

    if (path_format(path, "%s/%s", receiver->from, relative) < 0)
        return err_sys(err, "name %s", relative);
    AUTO_CLOSE int parent = open_parent(receiver, relative, err);
    if (parent < 0)
        return parent;
    return receive_file(receiver->copy, path, parent, basename(relative), err);
}

static int store_file(const struct receiver *receiver, const char *relative, struct cursor contents,
                      struct error *err)
{
    if (contents.len > receiver->copy->room)
        return err_set(err, -EFBIG, FILES_NO_ROOM);
    receiver->copy->room -= contents.len;
    AUTO_CLOSE int parent = open_parent(receiver, relative, err);
    if (parent < 0)
        return parent;

    AUTO_DRAFT(draft);
    int r = draft_open(&draft, parent, err);
    if (r < 0)
        return err_wrap(err, r, "%s", relative);
    if (write_all(draft.fd, contents.data, contents.len) < 0)
        return err_sys(err, "write the copy of %s", relative);
    return publish(&draft, receiver->labels, basename(relative), err);
}

/* Only what was asked for is written, since only that has been checked. */
static int take_answer(void *context, const struct tree_record *wanted, struct cursor contents,
                       struct error *err)
{
    struct receiver *receiver = context;
    struct tree_record record;

    if (!tree_take(&receiver->answer, &record, &contents) || !str_equal(record.path, wanted->path))
        return err_set(err, -EPROTO, "the sandbox did not send %s when asked", wanted->path);
    if (record.kind != TREE_FILE)
        return receive_alone(receiver, wanted->path, err);
    return store_file(receiver, wanted->path, contents, err);
}

static int receive_batch(struct receiver *receiver, struct error *err)
{
    const struct copy_out *copy = receiver->copy;
    AUTO_BUFFER struct buffer answer = {0};

    if (receiver->wanted_count == 0)
        return 0;
    int r = files_get_batch(copy->peer, receiver->from, &receiver->wanted, &answer, err);
    if (r < 0)
        return r;
    /* After the contents, which the labels must cover. */
    r = copy->read_labels(copy->peer, &receiver->labels, err);
    if (r < 0)
        return r;
    receiver->answer = cursor_over(answer.data, answer.len);
    r = batch_visit(&receiver->wanted, take_answer, receiver, err);
    receiver->wanted.len = receiver->wanted_count = receiver->wanted_bytes = 0;
    return r;
}

static int want_file(struct receiver *receiver, const char *relative, uint64_t size,
                     struct error *err)
{
    if (!receiver->takes_batches || size > BATCH_FILE_MAX_BYTES)
        return receive_alone(receiver, relative, err);
    tree_put(&receiver->wanted, &(struct tree_record){TREE_FILE, .path = relative, .target = ""});
    receiver->wanted_count++;
    receiver->wanted_bytes += size;
    bool is_full = receiver->wanted_count == BATCH_MAX_RECORDS ||
                   receiver->wanted.len + receiver->wanted_bytes >= BATCH_FULL_BYTES;
    return is_full ? receive_batch(receiver, err) : 0;
}

static int receive_entry(struct receiver *receiver, const json_t *entry, struct error *err)
{
    const char *path = json_get_text(entry, "path", "");
    const char *relative = path + MIN(strlen(receiver->from), strlen(path));

    relative += strspn(relative, "/");
    if (is_left_out(entry, relative))
        return 0;
    if (!tree_path_is_safe(relative))
        return err_set(err, -EINVAL, "the sandbox gave a path that leads elsewhere");
    if (!files_is_folder(entry))
        return want_file(receiver, relative, strtoull(json_get_text(entry, "size", ""), NULL, 10),
                         err);
    /* The list has nothing of what is in such a folder. */
    if (1 + depth_of(relative) >= WALK_MAX_DEPTH)
        return err_set(err, -ELOOP,
                       "folders are nested %d deep, which is too deep to copy; put them in an "
                       "archive",
                       WALK_MAX_DEPTH);
    AUTO_CLOSE int parent = open_parent(receiver, relative, err);
    if (parent < 0)
        return parent;
    return make_folder(parent, basename(relative)) < 0 ? err_sys(err, "create %s", relative) : 0;
}

int copy_out(struct copy_out *copy, const char *from, int folder, const char *name,
             struct error *err)
{
    json_auto_t *found = NULL;
    json_auto_t *entries = NULL;

    int r = files_stat(copy->peer, from, &found, err);
    if (r < 0)
        return r;
    if (!files_is_folder(found))
        return receive_file(copy, from, folder, name, err);

    if (make_folder(folder, name) < 0)
        return err_sys(err, "create %s", name);
    AUTO(receiver_done)
    struct receiver receiver = {copy, json_get_text(found, "path", ""),
                                open_beneath(folder, name, O_RDONLY | O_DIRECTORY),
                                .takes_batches = files_takes_batches(found)};
    if (receiver.top < 0)
        return err_sys(err, "create %s", name);
    r = files_list(copy->peer, from, &entries, err);
    for (size_t i = 0; r == 0 && i < json_array_size(entries); i++)
        r = receive_entry(&receiver, json_array_get(entries, i), err);
    if (r < 0)
        return r;
    return receive_batch(&receiver, err);
}
