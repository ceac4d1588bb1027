#include "guest/agent/survey.h"

#include "base/clock.h"
#include "base/gitignore.h"
#include "base/io.h"
#include "base/sorted.h"
#include "policy/holdback.h"

#include <glob.h>
#include <sys/inotify.h>

#define FINDINGS_MAX 200000 /* beside the inputs */
#define WATCHES_MAX_BYTES (4 * MIB)
#define WALK_EVERY_MS 30000
#define EVENTS_MAX_BYTES (16 * MIB)
#define WATCHED_EVENTS \
    (IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_CREATE | IN_DELETE | IN_MOVE | IN_ONLYDIR)

struct search {
    struct survey *survey;
    struct ledger ledger;
    struct gitignore ignore;
    dev_t device;
    struct buffer places;   /* of char *: where to look again, with all beneath */
    struct buffer suspects; /* of char *: files that may have been written through a mapping */
    struct buffer earlier; /* the last survey's findings in those places, in order of their paths */
    char last_held[PATH_MAX], last_watched[PATH_MAX];
};

static void free_findings(struct buffer *list)
{
    for (size_t at = 0; at < list->len; at += sizeof(struct finding))
        free(((struct finding *)(void *)(list->data + at))->path);
    buffer_done(list);
}

void survey_done(struct survey *survey)
{
    free_findings(&survey->findings);
    buffer_done(&survey->watches);
}

static void free_paths(struct buffer *list)
{
    for (size_t at = 0; at < list->len; at += sizeof(char *))
        free(*(char **)(void *)(list->data + at));
    buffer_done(list);
}

static void search_done(struct search *search)
{
    free_paths(&search->places);
    free_paths(&search->suspects);
    free_findings(&search->earlier);
    ledger_done(&search->ledger);
    gitignore_done(&search->ignore);
}

/* For paths, and for findings, which begin with theirs. */
static int by_path(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void *find(const struct buffer *list, size_t item_size, const char *path)
{
    return list->len ? bsearch(&path, list->data, list->len / item_size, item_size, by_path) : NULL;
}

static void sort(struct buffer *list, size_t item_size)
{
    if (list->len)
        qsort(list->data, list->len / item_size, item_size, by_path);
}

/* Takes a copy of the first `len` bytes of `path` as the first member of `item`. */
static void add(struct buffer *list, void *item, size_t item_size, const char *path, size_t len)
{
    char *copy = buffer_reserve(list, item_size) ? strndup(path, len) : NULL;

    list->failed |= !copy;
    if (!copy)
        return;
    memcpy(item, &copy, sizeof(copy));
    buffer_put(list, item, item_size);
}

static void add_finding(struct search *search, struct finding finding, const char *path)
{
    struct survey *survey = search->survey;
    size_t len = strlen(path), held = finding.rank < RANK_REMARK ? holdback_prefix(path) : 0;

    /* The host would refuse these. One notice does for a whole folder. */
    if (held > 0) {
        if (strlen(search->last_held) == held && str_starts(path, search->last_held))
            return;
        path_format(search->last_held, "%.*s", (int)held, path);
        finding = (struct finding){.kind = TREE_HELD_BACK, .rank = RANK_ASIDE};
        len = held;
    }
    if (finding.rank != RANK_INPUT && survey->findings.len / sizeof(finding) >= FINDINGS_MAX) {
        survey->uncounted += finding.rank < RANK_REMARK;
        survey->is_blind = true;
        return;
    }
    add(&survey->findings, &finding, sizeof(finding), path, len);
}

static void watch(struct survey *survey, const char *folder)
{
    if (survey->is_blind)
        return;
    int number = inotify_add_watch(survey->place->watch_fd, *folder ? folder : ".",
                                   WATCHED_EVENTS | IN_DONT_FOLLOW);
    if (number < 0) {
        survey->is_blind = errno != ENOENT && errno != ENOTDIR;
        return;
    }
    buffer_put_u32(&survey->watches, (uint32_t)number);
    buffer_put_str(&survey->watches, folder);
    survey->is_blind = survey->watches.failed || survey->watches.len > WATCHES_MAX_BYTES;
}

static bool is_in_project(const struct survey *survey, const char *path)
{
    return !*survey->request->project || path_is_within(path, survey->request->project);
}

static bool is_wanted(const struct survey *survey, const char *path)
{
    return survey->request->flags & GET_BEYOND_PATCH || is_in_project(survey, path);
}

static enum finding_rank rank_of_new(struct search *search, const char *path)
{
    const char *name = basename(path), *hidden = *path == '.' ? path : strstr(path, "/.");

    if (gitignore_prefix(&search->ignore, path, false) > 0)
        return RANK_IGNORED;
    return !is_in_project(search->survey, path) || (hidden && hidden + 1 < name) ? RANK_ASIDE
                                                                                 : RANK_NEW;
}

static enum tree_kind kind_of(const struct stat *info)
{
    if (S_ISLNK(info->st_mode))
        return TREE_LINK;
    return S_ISREG(info->st_mode) ? TREE_FILE : TREE_NOT_REGULAR;
}

/* For anything but a folder. */
static void consider_file(struct search *search, const char *path, const struct stat *info)
{
    const struct survey *survey = search->survey;
    struct ledger_entry *input = ledger_find(&search->ledger, path);
    struct finding finding = {.kind = kind_of(info), .stamp = stamp_of(info)};

    /* Such a write may leave the stamp as it was. */
    const bool is_suspect = find(&search->suspects, sizeof(char *), path);
    if (input && is_suspect)
        ledger_distrust(survey->place->ledger_fd, input);
    if (input)
        input->was_seen = true;
    if (input ? ledger_is_untouched(input, info, survey->place->watch_fd)
              : files_shows_through(survey->place, path))
        return;
    finding.rank = input ? RANK_INPUT : rank_of_new(search, path);
    if (finding.rank == RANK_IGNORED && !(survey->request->flags & GET_BEYOND_PATCH)) {
        if (survey->request->flags & GET_FOLLOW)
            add_finding(search, (struct finding){.kind = TREE_IGNORED, .rank = RANK_REMARK}, path);
        return;
    }
    const struct finding *earlier = find(&search->earlier, sizeof(*earlier), path);
    finding.was_sent =
        earlier && earlier->was_sent && !is_suspect && stamp_equal(&earlier->stamp, &finding.stamp);
    add_finding(search, finding, path);
}

/* Whatever is written among a repository's objects, something else in it changes too. */
static bool skip_objects(struct search *search, const char *path)
{
    const char *ending = strstr(path, ".git/objects");
    struct ledger_entry *first = NULL;

    if (!ending || !str_equal(ending, ".git/objects"))
        return false;
    for (size_t i = ledger_beneath(&search->ledger, path, &first); i-- > 0;)
        first[i].was_seen = true;
    return true;
}

/* Returns whether to look inside. */
static bool consider_folder(struct search *search, const struct walk_entry *entry)
{
    const char *path = entry->path;
    struct survey *survey = search->survey;
    bool follows = survey->request->flags & GET_FOLLOW;
    bool is_bytecode = str_equal(entry->name, "__pycache__");

    if (survey->place->own_fd >= 0 && entry->info.st_dev != search->device)
        return false; /* a mount */
    if (files_shows_through(survey->place, path)) {
        add_finding(search, (struct finding){.rank = RANK_UNTOLD}, path);
        return false;
    }
    size_t ignored = gitignore_prefix(&search->ignore, path, true);
    if (ignored == strlen(path) && follows && !is_bytecode) {
        watch(survey, path); /* it may be ignored only by a file of its own */
        add_finding(search, (struct finding){.kind = TREE_IGNORED, .rank = RANK_REMARK}, path);
    }
    if (ignored > 0 || (follows && is_bytecode) || skip_objects(search, path))
        return false;
    if (entry->too_deep) {
        add_finding(search, (struct finding){.kind = TREE_TOO_DEEP, .rank = RANK_ASIDE}, path);
        return false;
    }
    watch(survey, path); /* before it is listed, so that nothing falls between the two */
    return true;
}

static int visit(void *context, const struct walk_entry *entry, struct error *err)
{
    struct search *search = context;

    (void)err;
    if (!is_wanted(search->survey, entry->path))
        return WALK_SKIP;
    if (S_ISDIR(entry->info.st_mode))
        return consider_folder(search, entry) ? 0 : WALK_SKIP;
    consider_file(search, entry->path, &entry->info);
    return 0;
}

static bool examine(const char *path, struct stat *info)
{
    AUTO_CLOSE int fd = open_beneath(AT_FDCWD, path, O_PATH | O_NOFOLLOW);

    return fd >= 0 && fstat(fd, info) == 0;
}

static void watch_above(struct search *search, const char *path)
{
    char folder[PATH_MAX];

    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        path_format(folder, "%.*s", (int)(slash - path), path);
        if (!path_is_within(search->last_watched, folder))
            watch(search->survey, folder);
    }
    path_format(search->last_watched, "%s", path);
}

/* One that no walk has come by has gone, or is in a folder that git ignores. */
static void check_input(struct search *search, struct ledger_entry *input)
{
    struct stat info;

    if (!input || input->was_seen || input->is_ignored || !is_wanted(search->survey, input->path))
        return;
    input->was_seen = true;
    if (gitignore_prefix(&search->ignore, input->path, false) > 0)
        watch_above(search, input->path);
    if (examine(input->path, &info) && !S_ISDIR(info.st_mode))
        consider_file(search, input->path, &info);
    else
        add_finding(search, (struct finding){.kind = TREE_REMOVED}, input->path);
}

static int walk_place(struct search *search, const char *path, struct error *err)
{
    if (!*path) {
        watch(search->survey, "");
        return walk_tree(AT_FDCWD, "", visit, search, err);
    }
    size_t ignored = gitignore_prefix(&search->ignore, path, false);
    if (ignored > 0 && ignored < strlen(path))
        return 0;
    return walk_from(AT_FDCWD, path, visit, search, err);
}

static int search_place(struct search *search, const char *path, struct error *err)
{
    struct ledger_entry *first = NULL;

    int r = walk_place(search, path, err);
    if (r < 0)
        return r;
    check_input(search, ledger_find(&search->ledger, path));
    size_t count = ledger_beneath(&search->ledger, path, &first);
    for (size_t i = 0; i < count; i++)
        check_input(search, &first[i]);
    return 0;
}

/* Widens `path` to all that a change there bears on. */
static void add_place(struct search *search, const char *path)
{
    ssize_t governed = gitignore_governed_by(path);
    size_t held = holdback_prefix(path), len = governed >= 0 ? (size_t)governed : strlen(path);
    char *item = NULL;

    add(&search->places, &item, sizeof(item), path, held > 0 ? MIN(held, len) : len);
}

/* Whether a folder above `path` is to be searched. */
static bool is_beneath_a_place(const struct search *search, const char *path)
{
    char folder[PATH_MAX];

    for (const char *end = path; *path && end; end = strchr(end + 1, '/')) {
        path_format(folder, "%.*s", (int)(end - path), path);
        if (find(&search->places, sizeof(char *), folder))
            return true;
    }
    return false;
}

struct watched {
    uint32_t number, order;
    const char *folder;
};

/* A folder that has moved is noted again with the same number, and the later note comes first. */
static int by_number(const void *first, const void *second)
{
    const struct watched *a = first, *b = second;

    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return (a->order < b->order) - (a->order > b->order);
}

static void index_watches(const struct buffer *watches, struct buffer *index)
{
    struct cursor next = cursor_over(watches->data, watches->len);

    for (uint32_t order = 0; cursor_left(&next) > 0 && !next.failed; order++) {
        struct watched watched = {.number = cursor_u32(&next), .order = order};
        watched.folder = cursor_str(&next);
        buffer_put(index, &watched, sizeof(watched));
    }
    if (index->len)
        qsort(index->data, index->len / sizeof(struct watched), sizeof(struct watched), by_number);
}

static const char *folder_of(const struct buffer *index, uint32_t number)
{
    const struct watched *items = (const void *)index->data, key = {number, .order = UINT32_MAX};
    size_t count = index->len / sizeof(key);
    size_t at = sorted_place(&key, items, count, sizeof(key), by_number);

    return at < count && items[at].number == number ? items[at].folder : NULL;
}

/* Returns whether they are all there. */
static bool read_events(int watch_fd, struct buffer *events)
{
    const size_t chunk = 64 * KIB;

    while (events->len < EVENTS_MAX_BYTES && buffer_reserve(events, chunk)) {
        ssize_t n = read(watch_fd, events->data + events->len, chunk);
        if (n <= 0)
            return n < 0 && errno == EAGAIN;
        events->len += (size_t)n;
    }
    return false;
}

/* Returns whether they tell all that has happened. */
static bool add_places_of(struct search *search, const struct buffer *events)
{
    AUTO_BUFFER struct buffer index = {0};
    struct inotify_event event;
    char path[PATH_MAX];

    if (events->len > 0)
        index_watches(&search->survey->watches, &index);
    for (size_t at = 0; at < events->len; at += sizeof(event) + event.len) {
        memcpy(&event, events->data + at, sizeof(event));
        const char *folder = folder_of(&index, (uint32_t)event.wd),
                   *name = (char *)events->data + at + sizeof(event);
        if (event.mask & IN_Q_OVERFLOW)
            return false;
        if (!folder || event.len == 0 || !*name ||
            path_format(path, "%s%s%s", folder, *folder ? "/" : "", name) < 0)
            continue;
        add_place(search, path);
        if (event.mask & IN_CLOSE_WRITE)
            add(&search->suspects, &(char *){NULL}, sizeof(char *), path, strlen(path));
    }
    return !index.failed;
}

static void read_mappings(struct search *search, const char *list_path)
{
    AUTO_FCLOSE FILE *list = fopen(list_path, "re");
    AUTO_FREE char *line = NULL;
    size_t capacity = 0;

    while (list && getline(&line, &capacity, list) > 0) {
        const char *path = strchr(line, '/');
        if (!path || !str_starts(path, GUEST_HOME "/") || !strstr(line, " rw-s "))
            continue;
        path += strlen(GUEST_HOME "/");
        add(&search->suspects, &(char *){NULL}, sizeof(char *), path, strcspn(path, "\n"));
    }
}

/* The files that some process has mapped for writing. Without CAP_SYS_PTRACE, only a process with
 * the same ids may read its list. The saved ids stay root's, which keeps it from tracing us. */
static void add_mapped(struct search *search)
{
    AUTO(globfree) glob_t lists = {0};
    struct stat owner;

    glob("/proc/[0-9]*/maps", GLOB_NOSORT, NULL, &lists);
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        if (stat(lists.gl_pathv[i], &owner) == 0 && setresgid(owner.st_gid, owner.st_gid, 0) == 0 &&
            setresuid(owner.st_uid, owner.st_uid, 0) == 0)
            read_mappings(search, lists.gl_pathv[i]);
        if (setresuid(0, 0, 0) < 0 || setresgid(0, 0, 0) < 0)
            abort(); /* a process may always return to its saved ids */
    }
}

/* Returns whether there was an earlier survey that watched everything. */
static bool recall(struct survey *survey)
{
    const int fd = survey->place->memory_fd;
    AUTO_BUFFER struct buffer notes = {0};

    if (survey->request->flags & GET_AFRESH || lseek(fd, 0, SEEK_SET) < 0 ||
        read_all(fd, &notes, GIB) < 0)
        return false;
    struct cursor next = cursor_over(notes.data, notes.len);
    bool was_blind = cursor_u32(&next) != 0;
    survey->walked_at_ms = cursor_u64(&next);
    uint64_t len = cursor_u64(&next);
    const uint8_t *watches = cursor_take(&next, len);
    if (watches)
        buffer_put(&survey->watches, watches, len);
    for (uint64_t left = cursor_u64(&next); left > 0 && !next.failed; left--) {
        const uint8_t *noted = cursor_take(&next, sizeof(struct finding));
        const char *path = cursor_str(&next);
        struct finding finding;
        if (next.failed)
            break;
        memcpy(&finding, noted, sizeof(finding));
        add(&survey->findings, &finding, sizeof(finding), path, strlen(path));
    }
    return cursor_finished(&next) && !was_blind && !survey->watches.failed;
}

void survey_remember(const struct survey *survey)
{
    AUTO_BUFFER struct buffer notes = {0};
    size_t count = 0;
    const struct finding *findings = survey_findings(survey, &count);

    buffer_put_u32(&notes, survey->is_blind);
    buffer_put_u64(&notes, survey->walked_at_ms);
    buffer_put_u64(&notes, survey->watches.len);
    buffer_put(&notes, survey->watches.data, survey->watches.len);
    buffer_put_u64(&notes, count);
    for (size_t i = 0; i < count; i++) {
        buffer_put(&notes, &findings[i], sizeof(*findings));
        buffer_put_str(&notes, findings[i].path);
    }
    if (!notes.failed && survey->place->memory_fd >= 0)
        write_all_at(survey->place->memory_fd, notes.data, notes.len, 0);
}

/* Returns whether any file is due. */
static bool choose_places(struct search *search)
{
    struct survey *survey = search->survey;
    AUTO_BUFFER struct buffer events = {0};
    bool is_sure = recall(survey), is_due = false;
    size_t count = 0;

    is_sure &= read_events(survey->place->watch_fd, &events);
    is_sure &= add_places_of(search, &events);
    is_sure &= !(survey->request->flags & GET_LAST);
    is_sure &= clock_ms() - survey->walked_at_ms < WALK_EVERY_MS;
    if (!is_sure) {
        add_place(search, "");
        survey->watches.len = 0;
        survey->walked_at_ms = clock_ms();
    }
    const struct finding *findings = survey_findings(survey, &count);
    for (size_t i = 0; i < count; i++) {
        is_due |= findings[i].is_due;
        if (findings[i].rank == RANK_UNTOLD &&
            !files_shows_through(survey->place, findings[i].path))
            add_place(search, findings[i].path);
    }
    sort(&search->places, sizeof(char *));
    if (survey->request->flags & GET_LAST)
        add_mapped(search);
    sort(&search->suspects, sizeof(char *));
    return is_due;
}

/* Those in the places to be searched will be found again, if they still hold. */
static void set_findings_aside(struct search *search)
{
    size_t count = 0, kept = 0;
    struct finding *findings = survey_findings(search->survey, &count);

    for (size_t i = 0; i < count; i++) {
        const char *path = findings[i].path;
        if (find(&search->places, sizeof(char *), path) || is_beneath_a_place(search, path))
            buffer_put(&search->earlier, &findings[i], sizeof(*findings));
        else
            findings[kept++] = findings[i];
    }
    search->survey->findings.len = kept * sizeof(*findings);
    sort(&search->earlier, sizeof(*findings));
}

static void drop_repeats(struct survey *survey)
{
    size_t count = 0, kept = 0;
    struct finding *findings = survey_findings(survey, &count);

    sort(&survey->findings, sizeof(*findings));
    for (size_t i = 0; i < count; i++) {
        struct finding *last = kept > 0 ? &findings[kept - 1] : NULL;
        if (!last || !str_equal(last->path, findings[i].path)) {
            findings[kept++] = findings[i];
        } else if (findings[i].rank < last->rank) {
            free(last->path);
            *last = findings[i];
        } else {
            free(findings[i].path);
        }
    }
    survey->findings.len = kept * sizeof(*findings);
}

static int search_places(struct search *search, struct error *err)
{
    char **places = (char **)(void *)search->places.data;
    struct stat info;

    if (stat(".", &info) < 0)
        return err_sys(err, "examine the home folder");
    search->device = info.st_dev;
    int r = ledger_load(&search->ledger, search->survey->place->ledger_fd, err);
    for (size_t i = 0; r == 0 && i < search->places.len / sizeof(*places); i++) {
        if ((i == 0 || !str_equal(places[i], places[i - 1])) &&
            !is_beneath_a_place(search, places[i]))
            r = search_place(search, places[i], err);
    }
    return r;
}

int survey_take(struct survey *survey, struct error *err)
{
    const struct files_place *place = survey->place;
    AUTO(search_done)
    struct search search = {
        survey,
        .ignore = {.root_fd = AT_FDCWD, .top = survey->request->project},
    };

    survey->is_blind = place->watch_fd < 0 || place->memory_fd < 0;
    bool is_due = choose_places(&search);
    survey->is_as_before = !is_due && search.places.len == 0 && !search.places.failed;
    if (survey->is_as_before)
        return 0;
    /* The events have been used up, so a survey that is cut short must leave no notes. */
    if (place->memory_fd >= 0 && ftruncate(place->memory_fd, 0) < 0)
        return err_sys(err, "clear the notes on the changes");
    set_findings_aside(&search);
    int r = search_places(&search, err);
    if (r < 0)
        return r;
    drop_repeats(survey);
    if (survey->findings.failed || search.places.failed || search.suspects.failed)
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}
