#include "build/context.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/paths.h"
#include "base/walk.h"
#include "jail/child.h"
#include "jail/ids.h"
#include "jail/seccomp.h"
#include "wire/layer.h"
#include "wire/tree.h"
#include "wire/unpack.h"

#include <linux/capability.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#define WILDCARDS "*?["
#define AT_CONTEXT "/context" /* in the child's root */
#define PIVOT "/./"
#define US_PER_S 1000000
/* Two changes to a file may get the same time if they are this close. */
#define TICK_US 20000
#define COARSE_TICK_US (2 * US_PER_S) /* where times are whole seconds */

struct reading {
    const struct selection *selection;
    int root_fd, stream_fd;
    const struct ignore *ignore;
    struct ignore excludes;
    struct layer_writer writer; /* it has no stream in a survey */
    struct digest contents, identities;
    uint64_t began_us, bytes, matches;
    bool is_unsettled, has_folder;
};

static bool has_rule(const struct reading *reading, enum selection_rules rule)
{
    return reading->selection->rules & rule;
}

static void note_identity(struct reading *reading, const char *path, const struct stat *info)
{
    const struct timespec changed = info->st_ctim;
    int64_t changed_us = changed.tv_sec * US_PER_S + changed.tv_nsec / 1000;

    digest_add_str(&reading->identities, path);
    digest_add_u64(&reading->identities, info->st_mode);
    if (S_ISDIR(info->st_mode)) /* its times change with the files that are left out, too */
        return;
    digest_add_stat(&reading->identities, info);
    reading->is_unsettled |=
        changed_us + (changed.tv_nsec ? TICK_US : COARSE_TICK_US) > (int64_t)reading->began_us;
}

/* `fd` is for a regular file. */
static int send_entry(struct reading *reading, const struct walk_entry *entry, int fd,
                      const char **marks, struct error *err)
{
    const struct stat *info = &entry->info;
    char path[PATH_MAX], target[PATH_MAX] = {0};

    if (!S_ISREG(info->st_mode) && !S_ISDIR(info->st_mode) && !S_ISLNK(info->st_mode))
        return 0;
    note_identity(reading, entry->path, info);
    if (!reading->writer.stream)
        return 0;
    reading->bytes += MIN((uint64_t)info->st_size, (uint64_t)info->st_blocks * S_BLKSIZE);
    if (reading->bytes > reading->selection->max_bytes)
        return err_set(err, -EFBIG, "its files are larger than --max-size allows");
    if (path_format(path, "/%s", entry->path) < 0 || (S_ISREG(info->st_mode) && fd < 0) ||
        (S_ISLNK(info->st_mode) &&
         readlinkat(entry->dir_fd, entry->name, target, sizeof(target) - 1) < 0))
        return err_sys(err, "read %s", entry->path);

    struct layer_record record = layer_record_for(path, info);
    const char *names[] = {*target ? target : NULL, NULL};
    record.names = names;
    record.attributes = marks;
    record.user = has_rule(reading, SELECT_OWNERS) ? info->st_uid - JAIL_FIRST_ID : 0;
    record.group = has_rule(reading, SELECT_OWNERS) ? info->st_gid - JAIL_FIRST_ID : 0;
    return layer_write(&reading->writer, record, info, fd, err);
}

static int refuse_state_folder(const char *path, struct error *err)
{
    return err_set(err, -EPERM,
                   "%s is Cloche's state folder, which holds keys; add it to .dockerignore", path);
}

/* A folder whose contents are being sent. */
struct descent {
    struct reading *reading;
    int fd;
    const char *folder;          /* where it is, with a slash at its end; or "" */
    const struct ignore *wanted; /* for --parents; NULL if all is */
    size_t wanted_depth;         /* of the deepest entry that can match that */
    size_t sent;
    char last_folder[PATH_MAX]; /* that was sent, and so were all above it */
};

static size_t count_parts(const char *path)
{
    size_t count = 1;

    for (; *path; path++)
        count += *path == '/';
    return count;
}

/* Those that were not wanted for their own sake. */
static int send_folders_above(struct descent *descent, const char *member, struct error *err)
{
    char path[PATH_MAX];

    for (const char *slash = member; (slash = strchr(slash + 1, '/'));) {
        struct walk_entry above = {.path = path};
        path_format(path, "%.*s", (int)(slash - member), member);
        if (path_is_within(descent->last_folder, path))
            continue;
        if (fstatat(descent->fd, path, &above.info, AT_SYMLINK_NOFOLLOW) < 0)
            return err_sys(err, "examine %s", path);
        int r = send_entry(descent->reading, &above, -1, NULL, err);
        if (r < 0)
            return r;
        path_format(descent->last_folder, "%s", path);
    }
    return 0;
}

static int send_member(void *context, const struct walk_entry *entry, struct error *err)
{
    struct descent *descent = context;
    struct reading *reading = descent->reading;
    char path[PATH_MAX];

    if (path_format(path, "%s%s", descent->folder, entry->path) < 0)
        return err_sys(err, "name %s", entry->path);
    bool is_state = is_state_folder(&entry->info);
    if (ignore_covers(reading->ignore, path))
        return ignore_may_spare_beneath(reading->ignore, path) && !is_state ? 0 : WALK_SKIP;
    if (ignore_covers(&reading->excludes, entry->path))
        return ignore_may_spare_beneath(&reading->excludes, entry->path) && !is_state ? 0
                                                                                      : WALK_SKIP;
    if (descent->wanted && !ignore_covers(descent->wanted, entry->path))
        return count_parts(entry->path) < descent->wanted_depth && !is_state ? 0 : WALK_SKIP;
    if (is_state)
        return refuse_state_folder(path, err);

    int r = send_folders_above(descent, entry->path, err);
    if (r < 0)
        return r;
    if (S_ISDIR(entry->info.st_mode))
        path_format(descent->last_folder, "%s", entry->path);
    descent->sent++;
    AUTO_CLOSE int fd = S_ISREG(entry->info.st_mode) && reading->writer.stream
                            ? openat(entry->dir_fd, entry->name, TREE_OPEN_FLAGS | O_NOFOLLOW)
                            : -1;
    return send_entry(reading, entry, fd, NULL, err);
}

/* So that only the folder in a pattern's plain start is walked. */
static int walk_wanted(struct descent *descent, const char *pattern, struct error *err)
{
    struct stat info;
    char start[PATH_MAX];
    size_t len = strcspn(pattern, WILDCARDS "\\");

    while (pattern[len] && len > 0 && pattern[len] != '/')
        len--;
    if (len == 0)
        return walk_tree(descent->fd, "", send_member, descent, err);
    for (size_t part = 0; part < len; part++) {
        part += strcspn(pattern + part, "/");
        path_format(start, "%.*s", (int)part, pattern);
        if (fstatat(descent->fd, start, &info, AT_SYMLINK_NOFOLLOW) == 0 && is_state_folder(&info))
            return refuse_state_folder(start, err);
    }
    return walk_from(descent->fd, start, send_member, descent, err);
}

/* For --parents. `pattern` begins with a slash. */
static int send_with_parents(struct descent descent, const char *pattern, struct error *err)
{
    AUTO(ignore_done) struct ignore wanted = {0};

    int r = ignore_add(&wanted, pattern, err);
    if (r < 0)
        return r;
    descent.wanted = pattern[1] ? &wanted : NULL;
    descent.wanted_depth = strstr(pattern, "**") ? SIZE_MAX : count_parts(pattern + 1);
    r = walk_wanted(&descent, pattern + 1, err);
    descent.reading->matches += descent.sent > 0;
    return r;
}

/* One source, part by part. */
struct search {
    struct reading *reading;
    const char *folder;  /* that has been reached, with a slash at its end; or "" */
    const char *rest;    /* of the source */
    const char *pattern; /* for --parents, what follows its pivot; or NULL */
};

static int send_folder(const struct search *search, int fd, const struct stat *info,
                       struct error *err)
{
    struct reading *reading = search->reading;
    struct descent descent = {reading, fd, search->folder, .last_folder = ""};
    const struct walk_entry top = {.path = "", .info = *info};

    reading->has_folder = true;
    if (search->pattern)
        return send_with_parents(descent, search->pattern, err);
    reading->matches++;
    int r = has_rule(reading, SELECT_TOP) ? send_entry(reading, &top, -1, NULL, err) : 0;
    if (r < 0)
        return r;
    return walk_tree(fd, "", send_member, &descent, err);
}

static int send_file(struct reading *reading, struct walk_entry *entry, int fd, struct error *err)
{
    static const char *archive_marks[] = {COPY_MAY_BE_ARCHIVE, "", NULL};

    reading->matches++;
    if (ignore_covers(&reading->excludes, entry->path))
        return 0;
    if (!has_rule(reading, SELECT_ARCHIVES))
        return send_entry(reading, entry, fd, NULL, err);
    entry->info.st_nlink = 1; /* if it is unpacked, there is no file to link to */
    return send_entry(reading, entry, fd, archive_marks, err);
}

static int open_within(int root_fd, const char *path)
{
    struct open_how how = {.flags = TREE_OPEN_FLAGS,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};

    return (int)syscall(SYS_openat2, root_fd, *path ? path : ".", &how, sizeof(how));
}

/* Where an open file lies in the context, with no link on the way. */
static int find_real_path(int fd, char path[PATH_MAX])
{
    char self[32], whole[PATH_MAX];

    snprintf(self, sizeof(self), "/proc/self/fd/%d", fd);
    if (!realpath(self, whole))
        return -1;
    const char *inside = whole + MIN(strlen(AT_CONTEXT), strlen(whole));
    return path_format(path, "%s", inside + (*inside == '/'));
}

static int select_beneath(struct search search, const char *path, struct error *err);

static int enter(struct search search, const char *name, struct error *err)
{
    char path[PATH_MAX];

    search.rest = strchrnul(search.rest, '/');
    search.rest += *search.rest == '/';
    if (path_format(path, "%s%s", search.folder, name) < 0)
        return err_sys(err, "name %s", name);
    return select_beneath(search, path, err);
}

static int try_name(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct search *search = context;
    char part[PATH_MAX];

    path_format(part, "%.*s", (int)strcspn(search->rest, "/"), search->rest);
    if (!ignore_part_matches(part, entry->name) && !str_equal(part, entry->name))
        return 0;
    return enter(*search, entry->name, err);
}

static int follow_next_part(struct search search, int folder_fd, struct error *err)
{
    char part[PATH_MAX];

    path_format(part, "%.*s", (int)strcspn(search.rest, "/"), search.rest);
    if (has_rule(search.reading, SELECT_LITERALLY) || !strpbrk(part, WILDCARDS))
        return enter(search, part, err);
    return walk_dir(folder_fd, try_name, &search, err);
}

static int select_beneath(struct search search, const char *path, struct error *err)
{
    const struct ignore *ignore = search.reading->ignore;
    AUTO_CLOSE int fd = open_within(search.reading->root_fd, path);
    struct walk_entry entry = {.path = basename(path)};
    char real[PATH_MAX], folder[PATH_MAX];

    if (fd < 0 || fstat(fd, &entry.info) < 0 || find_real_path(fd, real) < 0 ||
        path_format(folder, "%s%s", real, *real ? "/" : "") < 0)
        return errno == ENOENT || errno == ENXIO ? 0 : err_sys(err, "open %s", path);
    /* A link is followed only if it is not left out, and does not bring in what is. */
    if (!str_equal(path, real) && ignore_covers(ignore, path))
        return 0;
    bool is_folder = S_ISDIR(entry.info.st_mode);
    if (is_state_folder(&entry.info))
        return ignore_covers(ignore, real) ? 0 : refuse_state_folder(real, err);
    search.folder = folder;
    if (*search.rest)
        return is_folder ? follow_next_part(search, fd, err) : 0;
    if (ignore_covers(ignore, real) && !(is_folder && ignore_may_spare_beneath(ignore, real)))
        return 0;
    if (is_folder)
        return send_folder(&search, fd, &entry.info, err);
    return search.pattern ? 0 : send_file(search.reading, &entry, fd, err);
}

static int select_source(struct reading *reading, const char *source, struct error *err)
{
    const bool keeps_parents = has_rule(reading, SELECT_PARENTS);
    const char *pivot = keeps_parents ? strstr(source, PIVOT) ?: source : strchr(source, '\0');
    char start[PATH_MAX], pattern[PATH_MAX];
    uint64_t before = reading->matches;

    if (path_format(start, "/%.*s", (int)(pivot - source), source) < 0 ||
        path_format(pattern, "/%s", pivot) < 0)
        return err_sys(err, "read the source");
    path_simplify(start);
    path_simplify(pattern);
    const struct search search = {reading, "", start + 1, keeps_parents ? pattern : NULL};
    int r = select_beneath(search, "", err);
    if (r < 0 || reading->matches > before)
        return r;
    if (strpbrk(source, WILDCARDS) && !has_rule(reading, SELECT_LITERALLY))
        return 0;
    return err_set(err, -ENOENT, "'%s' is not in %s%s", source, reading->selection->place,
                   reading->selection->ignore ? ", or .dockerignore leaves it out" : "");
}

static int select_all(struct reading *reading, struct error *err)
{
    json_t *word;
    size_t i;

    json_array_foreach (reading->selection->excludes, i, word) {
        int r = ignore_add(&reading->excludes, json_string_value(word) ?: "", err);
        if (r < 0)
            return err_wrap(err, r, "--exclude");
    }
    int r = reading->writer.stream ? layer_write_begin(&reading->writer, err) : 0;
    if (r < 0)
        return r;
    json_array_foreach (reading->selection->sources, i, word) {
        r = select_source(reading, json_string_value(word) ?: "", err);
        if (r < 0)
            return r;
    }
    return reading->writer.stream ? layer_write_end(&reading->writer, err) : 0;
}

/* The child. It answers with a struct summary, field by field. */
static int summarize(void *context, struct buffer *answer, struct error *err)
{
    struct reading *reading = context;

    reading->root_fd = open_dir_at(AT_FDCWD, AT_CONTEXT);
    if (reading->root_fd < 0)
        return err_sys(err, "open %s", reading->selection->place);
    reading->writer = (struct layer_writer){.tap = digest_tap, .context = &reading->contents};
    if (reading->stream_fd >= 0 && !(reading->writer.stream = fdopen(reading->stream_fd, "w")))
        return err_sys(err, "write the selected files");
    digest_init(&reading->contents);
    digest_init(&reading->identities);
    int r = select_all(reading, err);
    if (r < 0)
        return r == -EPIPE ? err_sys(err, "write the selected files") : r;

    /* These decide where the files go. */
    const uint8_t shape[] = {(uint8_t)MIN(reading->matches, 2), reading->has_folder};
    digest_add(&reading->contents, shape, sizeof(shape));
    digest_add(&reading->identities, shape, sizeof(shape));
    buffer_put_str(answer, reading->writer.stream ? digest_finish(&reading->contents).text : "");
    buffer_put_str(answer, reading->is_unsettled ? "" : digest_finish(&reading->identities).text);
    buffer_put_u64(answer, reading->matches);
    buffer_put_u32(answer, reading->has_folder);
    return 0;
}

int context_read(const struct selection *selection, int fd, struct summary *ret, struct error *err)
{
    static const struct ignore nothing;
    const struct privilege_path paths[] = {
        {PRIVILEGE_READ, .path = selection->folder, .at = AT_CONTEXT},
        {PRIVILEGE_READ, .path = "/proc/self/fd"},
    };
    const struct privilege_spec confinement = {
        .has_own_root = true,
        .paths = paths,
        .path_count = ARRAY_LEN(paths),
        .capabilities = 1U << CAP_DAC_READ_SEARCH, /* the files are usually another user's */
        .forgets_environment = true,
        .seccomp = &seccomp_files,
    };
    struct reading reading = {selection, .stream_fd = fd, .ignore = selection->ignore ?: &nothing,
                              .began_us = clock_read_us(CLOCK_REALTIME)};
    const struct child_job job = {
        "the reader of the context", summarize, &reading, .fds = &fd, .fd_count = 1,
        .confinement = &confinement};
    AUTO_BUFFER struct buffer bytes = {0};

    if (access(selection->folder, F_OK) < 0)
        return err_sys(err, "open the context %s", selection->folder);
    int r = child_call(&job, &bytes, err);
    if (r < 0)
        return r;
    struct cursor answer = cursor_over(bytes.data, bytes.len);
    snprintf(ret->contents.text, sizeof(ret->contents.text), "%s", cursor_str(&answer));
    snprintf(ret->identities.text, sizeof(ret->identities.text), "%s", cursor_str(&answer));
    ret->matches = cursor_u64(&answer);
    ret->has_folder = cursor_u32(&answer) != 0;
    if (!cursor_finished(&answer))
        return err_set(err, -EPROTO, "%s gave a malformed answer", job.name);
    return 0;
}

int context_survey(const struct selection *selection, struct summary *ret, struct error *err)
{
    return context_read(selection, -1, ret, err);
}
