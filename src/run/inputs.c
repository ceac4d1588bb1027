#include "run/inputs.h"

#include "audit/labels_xattr.h"
#include "base/gitignore.h"
#include "base/io.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/units.h"
#include "base/walk.h"
#include "client/log_entries.h"
#include "run/git_index.h"
#include "wire/tree.h"

#include <libgen.h>
#include <sys/mman.h>

/* An entry has about 400 bytes, so a large node_modules alone would fill the log. */
#define LISTED_MAX 10000
#define LISTED_IGNORED_MAX 1000
#define LISTED_FEW 100

void inputs_done(struct inputs *inputs)
{
    for (size_t i = 0; i < inputs->count; i++) {
        free(inputs->items[i].source);
        free(inputs->items[i].name);
    }
    for (size_t i = 0; i < inputs->label_count; i++)
        free(inputs->labels[i].source);
    free(inputs->labels);
    free(inputs->items);
    close_fd(&inputs->script_fd);
    *inputs = (struct inputs)INPUTS_NONE;
}

static int append(struct inputs *inputs, const char *source, const char *name, bool is_dir,
                  struct error *err)
{
    for (size_t i = 0; i < inputs->count; i++) {
        const struct input *other = &inputs->items[i];
        if (str_equal(other->name, name) && str_equal(other->source, source))
            return 0;
        if (str_equal(other->name, name) && *name)
            return err_set(err, -EEXIST, "the inputs %s and %s have the same name; rename one",
                           other->source, source);
    }
    if (inputs->count == INPUTS_MAX)
        return err_set(err, -E2BIG, "there are more than %d inputs; pass their folder", INPUTS_MAX);

    struct input *items = reallocarray(inputs->items, inputs->count + 1, sizeof(*items));
    if (!items)
        return err_set(err, -ENOMEM, "out of memory");
    inputs->items = items;
    struct input *item = &items[inputs->count++];
    *item = (struct input){strdup(source), strdup(name), is_dir};
    return item->source && item->name ? 0 : err_set(err, -ENOMEM, "out of memory");
}

int inputs_add_as(struct inputs *inputs, const char *path, const char *name, struct error *err)
{
    char source[PATH_MAX];
    struct stat info;

    if (stat(path, &info) < 0)
        return err_sys(err, "cannot read the input '%s' (check its path)", path);
    if (!S_ISREG(info.st_mode) && !S_ISDIR(info.st_mode))
        return err_set(err, -EINVAL,
                       "the input '%s' is not a file or folder; pipe it to standard input instead",
                       path);
    if (!realpath(path, source) || access(source, R_OK) < 0)
        return err_sys(err, "cannot read the input '%s'", path);
    return append(inputs, source, name, S_ISDIR(info.st_mode), err);
}

int inputs_add(struct inputs *inputs, const char *path, struct error *err)
{
    char scratch[PATH_MAX];

    if (path_format(scratch, "%s", path) < 0)
        return err_sys(err, "cannot read the input '%s'", path);
    const char *name = basename(scratch);
    bool nameless = str_equal(name, ".") || str_equal(name, "..") || str_equal(name, "/");
    return inputs_add_as(inputs, path, nameless ? "" : name, err);
}

int inputs_add_text(struct inputs *inputs, const void *text, size_t len, struct error *err)
{
    char source[PATH_MAX];

    inputs->script_fd = memfd_create("script", MFD_CLOEXEC);
    if (inputs->script_fd < 0 || fchmod(inputs->script_fd, 0644) < 0 ||
        write_all(inputs->script_fd, text, len) < 0)
        return err_sys(err, "keep the script");
    path_format(source, INPUTS_PIPED "%d", inputs->script_fd);
    return append(inputs, source, PIPED_SCRIPT_NAME, false, err);
}

static int add_piped_script(struct inputs *inputs, const char *path, struct error *err)
{
    AUTO_CLOSE int from =
        str_equal(path, "-") ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    AUTO_BUFFER struct buffer text = {0};

    if (from < 0 || read_all(from, &text, SCRIPT_MAX_BYTES) < 0)
        return err_sys(err, "read a script of at most %s from '%s'",
                       format_size(SCRIPT_MAX_BYTES).text, path);
    inputs->script_is_stdin = str_equal(path, "-");
    return inputs_add_text(inputs, text.data, text.len, err);
}

static bool place_among(const struct inputs *inputs, const char *source, char guest_path[PATH_MAX])
{
    for (size_t i = 0; i < inputs->count; i++) {
        const struct input *input = &inputs->items[i];
        if (!str_starts(source, input->source))
            continue;
        const char *rest = source + strlen(input->source);
        if (*rest == (input->is_dir ? '/' : '\0'))
            return path_format(guest_path, "%s%s", input->name, *input->name ? rest : rest + 1) ==
                   0;
    }
    return false;
}

int inputs_add_script(struct inputs *inputs, const char *path, char guest_path[PATH_MAX],
                      struct error *err)
{
    char source[PATH_MAX];
    struct stat info = {0};

    if (!str_equal(path, "-") && stat(path, &info) < 0)
        return err_sys(err, "cannot read the script '%s' (--code takes a file, or -)", path);
    if (S_ISDIR(info.st_mode))
        return err_set(err, -EISDIR, "the script '%s' is a folder; name a file in it", path);

    if (!S_ISREG(info.st_mode) || !realpath(path, source)) {
        path_format(guest_path, PIPED_SCRIPT_NAME);
        return add_piped_script(inputs, path, err);
    }
    if (place_among(inputs, source, guest_path))
        return 0;
    int r = inputs_add(inputs, path, err);
    if (r == 0)
        place_among(inputs, source, guest_path);
    return r;
}

int inputs_label(struct inputs *inputs, const char *path, bool private, struct error *err)
{
    char source[PATH_MAX] = "-";

    if (!str_equal(path, "-") && !realpath(path, source))
        return err_sys(err, "cannot find '%s' (check its path)", path);
    return inputs_label_source(inputs, source, private, err);
}

int inputs_label_source(struct inputs *inputs, const char *source, bool private, struct error *err)
{
    if (inputs->label_count == INPUTS_MAX)
        return err_set(err, -E2BIG, "more than %d paths are labelled; label their folder",
                       INPUTS_MAX);
    struct input_label *labels =
        reallocarray(inputs->labels, inputs->label_count + 1, sizeof(*labels));
    if (!labels)
        return err_set(err, -ENOMEM, "out of memory");
    inputs->labels = labels;
    labels[inputs->label_count] = (struct input_label){strdup(source), !private, private};
    if (!labels[inputs->label_count].source)
        return err_set(err, -ENOMEM, "out of memory");
    inputs->label_count++;
    return 0;
}

static bool are_related(const char *a, const char *b)
{
    return path_is_within(a, b) || path_is_within(b, a);
}

int inputs_add_labelled(struct inputs *inputs, const struct sandbox_spec *spec, struct error *err)
{
    int r = 0;

    for (size_t i = 0; r == 0 && i < inputs->label_count; i++) {
        const char *source = inputs->labels[i].source;
        bool related = str_equal(source, "-");
        for (size_t j = 0; j < inputs->count; j++)
            related |= are_related(source, inputs->items[j].source);
        for (size_t j = 0; j < spec->folder_count; j++)
            related |= are_related(source, spec->folders[j].host);
        r = related ? 0 : inputs_add(inputs, source, err);
    }
    return r;
}

unsigned inputs_labels_of(const struct inputs *inputs, const char *source)
{
    unsigned labels = LABEL_UNTRUSTED;

    if (inputs->script_is_stdin && str_starts(source, INPUTS_PIPED))
        source = "-";
    for (size_t i = 0; i < inputs->label_count; i++) {
        const struct input_label *label = &inputs->labels[i];
        if (path_is_within(source, label->source))
            labels = label->private ? labels | LABEL_PRIVATE : labels & ~(unsigned)LABEL_UNTRUSTED;
    }
    return labels;
}

struct sender {
    const struct inputs *inputs;
    const struct input *input;
    FILE *stream;
    struct log *log;
    unsigned labels;
    struct gitignore ignore;
    struct git_index index;
    char untracked[PATH_MAX]; /* the latest such path in an ignored folder */
    uint32_t flags;           /* for the entry in hand */
    size_t listed, listed_ignored;
    struct unlisted {
        uint64_t count, size;
        unsigned labels;
        struct digest digest; /* of each one's path and SHA-256 */
    } unlisted;               /* of the input in hand */
};

static void find_source(const struct input *input, const char *path, char source[2 * PATH_MAX])
{
    snprintf(source, 2 * PATH_MAX, "%s%s%s", input->source, *input->name ? "" : "/",
             path + strlen(input->name));
}

static unsigned labels_at(struct sender *sender, const char *path)
{
    char source[2 * PATH_MAX];

    find_source(sender->input, path, source);
    unsigned labels = inputs_labels_of(sender->inputs, source);
    sender->labels |= labels;
    return labels;
}

static bool takes_own_entry(struct sender *sender)
{
    enum inputs_listing listing = sender->inputs->listing;
    bool is_ignored = listing == LISTING_PROJECT && sender->flags & TREE_IS_IGNORED;
    bool lists_few = listing == LISTING_FEW || (sender->log && sender->log->is_own);

    if (listing == LISTING_ALL || !sender->input->is_dir)
        return true;
    if (sender->listed == (lists_few ? LISTED_FEW : LISTED_MAX) ||
        (is_ignored && sender->listed_ignored == LISTED_IGNORED_MAX))
        return false;
    sender->listed++;
    sender->listed_ignored += is_ignored;
    return true;
}

static int log_input(struct sender *sender, const char *path, struct digest *contents,
                     unsigned labels, bool is_link, struct error *err)
{
    struct unlisted *unlisted = &sender->unlisted;
    const uint64_t size = contents->size;
    const struct digest_hex sum = digest_finish(contents);

    if (takes_own_entry(sender)) {
        json_t *fields = log_entry_file(path, size, &sum, labels);
        if (is_link)
            json_object_set_new(fields, "link", json_true());
        return log_add(sender->log, "input", labels, fields, err);
    }
    unlisted->count++;
    unlisted->size += size;
    unlisted->labels |= labels;
    digest_add_str(&unlisted->digest, path);
    digest_add_str(&unlisted->digest, sum.text);
    return 0;
}

static int log_unlisted(struct sender *sender, struct error *err)
{
    struct unlisted *unlisted = &sender->unlisted;
    const char *name = *sender->input->name ? sender->input->name : ".";

    if (unlisted->count == 0)
        return 0;
    const struct digest_hex sum = digest_finish(&unlisted->digest);
    json_t *fields = log_entry_file(name, unlisted->size, &sum, unlisted->labels);
    json_object_set_new(fields, "other_files", json_integer((json_int_t)unlisted->count));
    return log_add(sender->log, "input", unlisted->labels, fields, err);
}

static int send_file(struct sender *sender, const char *path, int fd, struct error *err)
{
    struct digest digest;

    digest_init(&digest);
    int r = tree_write_file(sender->stream, path, sender->flags, fd,
                            sender->log ? digest_tap : NULL, &digest, err);
    unsigned labels = r < 0 ? 0 : labels_at(sender, path) | labels_xattr_read(fd);
    sender->labels |= labels;
    if (r < 0 || !sender->log)
        return r;
    return log_input(sender, path, &digest, labels, false, err);
}

static int send_link(struct sender *sender, const struct walk_entry *entry, struct error *err)
{
    struct tree_record record = tree_record_for(TREE_LINK, entry->path, &entry->info);
    unsigned labels = labels_at(sender, entry->path);
    char target[PATH_MAX] = {0};
    struct digest digest;

    if (readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0)
        return err_sys(err, "read the link %s", entry->path);
    record.target = target;
    record.flags = sender->flags;
    digest_init(&digest);
    digest_add(&digest, target, strlen(target));
    int r = log_input(sender, entry->path, &digest, labels, true, err);
    if (r < 0)
        return r;
    return tree_write(sender->stream, &record, err);
}

/* Whether it is untracked, and an ignored folder holds it or is it. */
static bool is_ignored(struct sender *sender, const struct walk_entry *entry)
{
    const char *rest = entry->path + strlen(sender->input->name) + (*sender->input->name != '\0');
    char folder[PATH_MAX], source[2 * PATH_MAX];

    if (*sender->untracked && path_is_within(entry->path, sender->untracked))
        return true;
    const char *end = S_ISDIR(entry->info.st_mode) ? strchr(rest, '\0') : strrchr(rest, '/');
    path_format(folder, "%.*s", end ? (int)(end - rest) : 0, rest);
    if (gitignore_prefix(&sender->ignore, folder, true) == 0)
        return false;
    find_source(sender->input, entry->path, source);
    if (git_index_tracks(&sender->index, source))
        return false;
    path_format(sender->untracked, "%s", entry->path);
    return true;
}

static int send_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    struct tree_record record = tree_record_for(TREE_DIR, entry->path, &entry->info);
    struct sender *sender = context;
    AUTO_CLOSE int fd = -1;

    if (is_state_folder(&entry->info)) {
        say("left out the input %s: it is Cloche's state folder, which holds keys", entry->path);
        return WALK_SKIP;
    }
    /* The copy of a --mount shows no more than the mount would. */
    if (sender->inputs->folder && walk_is_mount_point(entry)) {
        int r = S_ISDIR(entry->info.st_mode) ? tree_write(sender->stream, &record, err) : 0;
        return r < 0 ? r : WALK_SKIP;
    }
    sender->flags =
        sender->inputs->marks_ignored && is_ignored(sender, entry) ? TREE_IS_IGNORED : 0;
    switch (entry->info.st_mode & S_IFMT) {
    case S_IFREG:
        fd = openat(entry->dir_fd, entry->name, TREE_OPEN_FLAGS | O_NOFOLLOW);
        return send_file(sender, entry->path, fd, err);
    case S_IFDIR:
        labels_at(sender, entry->path); /* its name is data too */
        return tree_write(sender->stream, &record, err);
    case S_IFLNK:
        return send_link(sender, entry, err);
    default:
        say("left out the input %s: it is not a file, folder or link", entry->path);
        return 0;
    }
}

static int send_input(struct sender *sender, struct error *err)
{
    const struct input *input = sender->input;
    AUTO_CLOSE int fd =
        input->is_dir ? open_dir_at(AT_FDCWD, input->source) : open(input->source, TREE_OPEN_FLAGS);
    struct stat info;

    sender->flags = 0;
    if (!input->is_dir)
        return send_file(sender, input->name, fd, err);
    if (fd < 0 || fstat(fd, &info) < 0)
        return err_sys(err, "open %s", input->source);
    struct tree_record record = tree_record_for(TREE_DIR, input->name, &info);
    int r = *input->name ? tree_write(sender->stream, &record, err) : 0;
    if (r < 0)
        return r;
    sender->ignore.root_fd = fd;
    sender->ignore.top = "";
    *sender->untracked = '\0';
    sender->unlisted = (struct unlisted){0};
    digest_init(&sender->unlisted.digest);
    r = walk_tree(fd, input->name, send_entry, sender, err);
    gitignore_done(&sender->ignore);
    return r < 0 ? r : log_unlisted(sender, err);
}

int inputs_send(const struct inputs *inputs, FILE *stream, struct log *log, unsigned *labels,
                struct error *err)
{
    struct sender sender = {.inputs = inputs, .stream = stream, .log = log};
    int r = 0;

    if (inputs->tree.write)
        return inputs->tree.write(inputs->tree.context, stream, labels, err);
    for (size_t i = 0; r == 0 && i < inputs->count; i++) {
        sender.input = &inputs->items[i];
        r = send_input(&sender, err);
    }
    git_index_done(&sender.index);
    *labels |= sender.labels;
    return r < 0 ? r : tree_write_end(stream, err);
}
