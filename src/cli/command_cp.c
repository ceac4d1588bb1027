#include "audit/labels_xattr.h"
#include "base/io.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "policy/holdback.h"

#include <libgen.h>

#define SERVICE "/filesystem.Filesystem/"
#define CHUNK_BYTES (256 * KIB)
#define DEFAULT_MAX_SIZE "16G"

static const struct usage usage = {
    "Usage: cloche cp [options] PATH ID:PATH\n       cloche cp [options] ID:PATH PATH\n\n"
    "Copies a file or a folder into or out of a long-lived sandbox: into the second path if that is\n"
    "a folder, and otherwise as it. What goes in keeps its permissions, dates and links. Only\n"
    "regular files come out, without their permissions.\n",
    (const struct option_spec[]){
        {"--user", "NAME", "Who owns what goes in, and whose home paths start in (default user)"},
        {"--max-size", "SIZE", "Of all that comes out (default " DEFAULT_MAX_SIZE ")"},
        {"--labels", "LIST",
         "Of what goes in: trusted or untrusted (the default), and perhaps private"},
        {0},
    },
    NULL,
};

struct copy {
    char sandbox[64];
    const char *user;
    const char *top; /* where a folder is going */
    uint64_t room;
    unsigned labels;
};

static int ask(const struct copy *copy, const char *call, const char *path, json_t **ret_answer,
               struct error *err)
{
    return api_call(&(struct api_request){"POST", call, copy->sandbox, copy->user, NULL, NULL},
                    json_pack("{s:s, s:i}", "path", path, "depth", WALK_MAX_DEPTH), ret_answer,
                    err);
}

static bool is_folder(const json_t *entry)
{
    return str_equal(json_get_text(entry, "type", ""), "FILE_TYPE_DIRECTORY");
}

static int refuse_for_its_age(struct error *err)
{
    return err_set(err, -ENOTSUP,
                   "this sandbox is from an earlier release, and cannot be given links or execute "
                   "bits; renew it with 'cloche pause --files-only' and 'cloche resume'");
}

static int send_file(const struct copy *copy, int fd, const char *path, struct error *err)
{
    static uint8_t chunk[CHUNK_BYTES];
    char attributes[80] = "";
    json_auto_t *answer = NULL;
    AUTO_API_LINK(link);
    struct stat info;

    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode))
        snprintf(attributes, sizeof(attributes), "&mode=%o&modified=%lld%09ld",
                 info.st_mode & ACCESSPERMS, (long long)info.st_mtim.tv_sec, info.st_mtim.tv_nsec);
    int r = api_begin(&link,
                      &(struct api_request){"POST", api_path("/files?path=", path, attributes).text,
                                            copy->sandbox, copy->user, "application/octet-stream",
                                            labels_text(copy->labels | labels_xattr_read(fd))},
                      err);
    for (ssize_t n; r == 0 && !link.failed && (n = read(fd, chunk, sizeof(chunk))) != 0;) {
        if (n < 0)
            return err_sys(err, "read what should become %s", path);
        http_link_write(&link, chunk, (size_t)n);
    }
    if (r == 0)
        r = api_finish(&link, err);
    if (r == 0)
        r = api_read_json(&link, &answer, err);
    if (r == 0 && *attributes && info.st_mode & S_IXUSR &&
        !json_object_get(json_array_get(answer, 0), "modeSet"))
        return refuse_for_its_age(err);
    return r;
}

static int send_link(const struct copy *copy, const struct walk_entry *entry, const char *path,
                     struct error *err)
{
    char target[PATH_MAX] = {0};

    if (readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
        return err_sys(err, "read the link %s", entry->path);
    int r = api_call(&(struct api_request){"POST", SERVICE "MakeLink", copy->sandbox, copy->user,
                                           NULL, labels_text(copy->labels)},
                     json_pack("{s:s, s:s}", "path", path, "source", target), NULL, err);
    if (r == -ENOSYS)
        return refuse_for_its_age(err);
    return r < 0 ? err_wrap(err, r, "copy the link %s", entry->path) : 0;
}

static int make_remote_folder(const struct copy *copy, const char *path, mode_t mode,
                              struct error *err)
{
    int r = api_call(
        &(struct api_request){"POST", SERVICE "MakeDir", copy->sandbox, copy->user, NULL, NULL},
        json_pack("{s:s, s:i}", "path", path, "mode", mode & ACCESSPERMS), NULL, err);

    return r == -EEXIST ? 0 : r;
}

static int send_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct copy *copy = context;
    char path[PATH_MAX];

    if (path_format(path, "%s/%s", copy->top, entry->path) < 0)
        return err_sys(err, "name %s", entry->path);
    if (S_ISDIR(entry->info.st_mode))
        return make_remote_folder(copy, path, entry->info.st_mode, err);
    if (S_ISLNK(entry->info.st_mode))
        return send_link(copy, entry, path, err);
    if (!S_ISREG(entry->info.st_mode)) {
        say("left out %s: it is not a file, folder or link", entry->path);
        return 0;
    }
    AUTO_CLOSE int fd = open_beneath(entry->dir_fd, entry->name, O_RDONLY | O_NONBLOCK);
    return fd < 0 ? err_sys(err, "open %s", entry->path) : send_file(copy, fd, path, err);
}

static int copy_in(struct copy *copy, char *from, const char *to, struct error *err)
{
    AUTO_CLOSE int fd = open(from, O_RDONLY | O_CLOEXEC);
    json_auto_t *there = NULL;
    char path[PATH_MAX];
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return err_sys(err, "open %s", from);
    int r = ask(copy, SERVICE "Stat", to, &there, err);
    if (r < 0 && r != -ENOENT)
        return r;
    bool into = is_folder(json_object_get(there, "entry")) || (*to && to[strlen(to) - 1] == '/');
    if (path_format(path, "%s%s%s", *to ? to : ".", into ? "/" : "", into ? basename(from) : "") <
        0)
        return err_sys(err, "name the copy");
    if (!S_ISDIR(info.st_mode))
        return send_file(copy, fd, path, err);
    r = make_remote_folder(copy, path, info.st_mode, err);
    copy->top = path;
    if (r == 0)
        r = walk_tree(fd, "", send_entry, copy, err);
    copy->top = NULL;
    return r;
}

/* After its contents, which the labels must cover. */
static int mark(const struct copy *copy, int fd, struct error *err)
{
    json_auto_t *answer = NULL;

    return api_call(
               &(struct api_request){
                   .method = "GET",
                   .path = api_path("/cloche/v1/sandboxes/", copy->sandbox, "/labels").text},
               NULL, &answer, err)
               ?: labels_xattr_write(fd, labels_stored(json_object_get(answer, "labels")), err);
}

/* It appears whole or not at all, and replaces a link instead of following it. */
static int receive_file(struct copy *copy, const char *path, int folder, const char *name,
                        struct error *err)
{
    char partial[sizeof(".cloche-") + 16] = ".cloche-";
    AUTO_API_LINK(link);
    struct cursor part;
    int got = 0;

    int r = api_begin(&link,
                      &(struct api_request){"GET", api_path("/files?path=", path, "").text,
                                            copy->sandbox, copy->user, NULL, NULL},
                      err)
                ?: api_finish(&link, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd =
        random_hex(partial + strlen(".cloche-"), 17) < 0
            ? -1
            : openat(folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return err_sys(err, "create %s", name);
    while (r == 0 && (got = http_link_read(&link, &part)) > 0) {
        r = part.len > copy->room ? err_set(err, -EFBIG, "the copy exceeds its --max-size")
            : write_all(fd, part.data, part.len) < 0 ? err_sys(err, "write %s", name)
                                                     : 0;
        copy->room -= MIN(part.len, copy->room);
    }
    if (r == 0)
        r = got < 0 ? err_set(err, -EIO, "%s was cut short", path) : mark(copy, fd, err);
    if (r == 0 && renameat(folder, partial, folder, name) < 0)
        r = err_sys(err, "replace %s", name);
    unlinkat(folder, partial, 0);
    return r;
}

/* Its path is the sandbox's word, so it is followed only downwards, and through no link. */
static int receive_entry(struct copy *copy, const json_t *entry, size_t top_len, int top,
                         struct error *err)
{
    const char *path = json_get_text(entry, "path", ""),
               *relative = path + MIN(top_len, strlen(path));
    char parent_path[PATH_MAX];

    relative += strspn(relative, "/");
    size_t held = holdback_prefix(relative);
    if (held || json_is_true(json_object_get(entry, "isSymlink"))) {
        if (!held || !relative[held])
            say("left out %s: %s", relative,
                held ? "the host's tools would run or obey it" : "it is a link");
        return 0;
    }
    if (path_format(parent_path, "./%s", relative) < 0 || strstr(parent_path, "/../"))
        return err_set(err, -EINVAL, "the sandbox gave a path that leads elsewhere");
    size_t depth = 0;
    for (const char *next = parent_path; *next; next++)
        depth += *next == '/';
    if (is_folder(entry) && depth >= WALK_MAX_DEPTH) /* the list has nothing of what is in it */
        return err_set(
            err, -ELOOP,
            "folders are nested %d deep, which is too deep to copy; put them in an archive",
            WALK_MAX_DEPTH);
    char *name = strrchr(parent_path, '/');
    *name++ = '\0';
    AUTO_CLOSE int parent = open_beneath(top, parent_path, O_RDONLY | O_DIRECTORY);
    if (parent < 0 || (is_folder(entry) && mkdirat(parent, name, 0777) < 0 && errno != EEXIST))
        return err_sys(err, "create %s", relative);
    return is_folder(entry) ? 0 : receive_file(copy, path, parent, name, err);
}

static int copy_out(struct copy *copy, char *from, char *to, struct error *err)
{
    AUTO_CLOSE int folder = open(to, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE char *named = strdup(folder < 0 ? to : from);
    json_auto_t *found = NULL;
    json_auto_t *listing = NULL;

    int r = named ? ask(copy, SERVICE "Stat", from, &found, err)
                  : err_set(err, -ENOMEM, "out of memory");
    if (r < 0)
        return r;
    const char *name = basename(named);
    name = str_equal(name, "/") || str_equal(name, "..") ? "." : name;
    if (folder < 0 && (folder = open(dirname(to), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return err_sys(err, "open %s", to);
    const json_t *entry = json_object_get(found, "entry");
    if (!is_folder(entry))
        return receive_file(copy, from, folder, name, err);

    AUTO_CLOSE int top = mkdirat(folder, name, 0777) < 0 && errno != EEXIST
                             ? -1
                             : open_beneath(folder, name, O_RDONLY | O_DIRECTORY);
    r = top < 0 ? err_sys(err, "create %s", name)
                : ask(copy, SERVICE "ListDir", from, &listing, err);
    const json_t *entries = json_object_get(listing, "entries");
    for (size_t i = 0; r == 0 && i < json_array_size(entries); i++)
        r = receive_entry(copy, json_array_get(entries, i),
                          strlen(json_get_text(entry, "path", "")), top, err);
    return r;
}

/* As for scp, a slash before the colon makes it a path of the host's. */
static char *remote_part(char *word)
{
    return word[strcspn(word, ":/")] == ':' ? strchr(word, ':') + 1 : NULL;
}

int command_cp(struct args *args, struct error *err)
{
    struct copy copy = {0};
    const char *given[3];

    int r = args_read(args, &usage, given, 2, 2, err)
                ?: parse_size(given[1] ?: DEFAULT_MAX_SIZE, &copy.room, err) ?: labels_parse(given[2] ?: "", &copy.labels, err);
    if (r < 0)
        return r;
    char *from = remote_part(args->rest[0]), *to = remote_part(args->rest[1]),
         *inside = args->rest[to != NULL];
    if (!from == !to)
        return err_set(err, -EINVAL, "one of the two paths must be ID:PATH, and only one");
    if (from && given[2])
        return err_set(err, -EINVAL, "what comes out has its sandbox's labels; leave out --labels");
    copy.user = given[0];
    snprintf(copy.sandbox, sizeof(copy.sandbox), "%.*s", (int)strcspn(inside, ":"), inside);
    return to ? copy_in(&copy, args->rest[0], to, err) : copy_out(&copy, from, args->rest[1], err);
}
