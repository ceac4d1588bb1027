#include "client/copy.h"

#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/walk.h"
#include "client/draft.h"
#include "client/files.h"
#include "policy/holdback.h"

struct sender {
    const struct http_peer *peer;
    unsigned labels;
    char top[PATH_MAX]; /* in the sandbox */
};

static int send_file(const struct sender *sender, int fd, const char *path, struct error *err)
{
    return files_put(sender->peer, path, fd, sender->labels | labels_xattr_read(fd), err);
}

static int send_link(const struct sender *sender, const struct walk_entry *entry, const char *path,
                     struct error *err)
{
    char target[PATH_MAX] = {0};

    if (readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
        return err_sys(err, "read the link %s", entry->path);
    int r = files_put_link(sender->peer, path, target, sender->labels, err);
    return r < 0 ? err_wrap(err, r, "copy the link %s", entry->path) : 0;
}

static int send_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct sender *sender = context;
    char path[PATH_MAX];

    if (path_format(path, "%s/%s", sender->top, entry->path) < 0)
        return err_sys(err, "name %s", entry->path);
    if (is_state_folder(&entry->info)) {
        say("left out %s: it is Cloche's state folder, which holds keys", entry->path);
        return WALK_SKIP;
    }
    if (S_ISDIR(entry->info.st_mode))
        return files_put_folder(sender->peer, path, entry->info.st_mode, err);
    if (S_ISLNK(entry->info.st_mode))
        return send_link(sender, entry, path, err);
    if (!S_ISREG(entry->info.st_mode)) {
        say("left out %s: it is not a file, folder or link", entry->path);
        return 0;
    }
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return err_sys(err, "open %s", entry->path);
    return send_file(sender, fd, path, err);
}

int copy_in(const struct http_peer *peer, int fd, const char *name, const char *to, unsigned labels,
            struct error *err)
{
    struct sender sender = {peer, .labels = labels};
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
        return send_file(&sender, fd, sender.top, err);

    r = files_put_folder(peer, sender.top, info.st_mode, err);
    if (r < 0)
        return r;
    return walk_tree(fd, "", send_entry, &sender, err);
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
    r = labels_xattr_write(draft.fd, labels, err);
    if (r < 0)
        return r;
    r = draft_publish(&draft, name, err);
    return r < 0 ? err_wrap(err, r, "%s", name) : 0;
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

/* Its path is the guest's word, so it is followed only downwards, and through no link. */
static int receive_entry(struct copy_out *copy, const json_t *entry, size_t top_len, int top,
                         struct error *err)
{
    const char *path = json_get_text(entry, "path", "");
    const char *relative = path + MIN(top_len, strlen(path));
    char parent_path[PATH_MAX];

    relative += strspn(relative, "/");
    if (is_left_out(entry, relative))
        return 0;
    if (path_format(parent_path, "./%s", relative) < 0 || strstr(parent_path, "/../"))
        return err_set(err, -EINVAL, "the sandbox gave a path that leads elsewhere");
    /* The list has nothing of what is in such a folder. */
    if (files_is_folder(entry) && depth_of(parent_path) >= WALK_MAX_DEPTH)
        return err_set(err, -ELOOP,
                       "folders are nested %d deep, which is too deep to copy; put them in an "
                       "archive",
                       WALK_MAX_DEPTH);

    char *name = strrchr(parent_path, '/');
    *name++ = '\0';
    AUTO_CLOSE int parent = open_beneath(top, parent_path, O_RDONLY | O_DIRECTORY);
    if (parent < 0)
        return err_sys(err, "create %s", relative);
    if (!files_is_folder(entry))
        return receive_file(copy, path, parent, name, err);
    return make_folder(parent, name) < 0 ? err_sys(err, "create %s", relative) : 0;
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
    AUTO_CLOSE int top = open_beneath(folder, name, O_RDONLY | O_DIRECTORY);
    if (top < 0)
        return err_sys(err, "create %s", name);
    r = files_list(copy->peer, from, &entries, err);
    if (r < 0)
        return r;
    size_t top_len = strlen(json_get_text(found, "path", ""));
    for (size_t i = 0; i < json_array_size(entries); i++) {
        r = receive_entry(copy, json_array_get(entries, i), top_len, top, err);
        if (r < 0)
            return r;
    }
    return 0;
}
