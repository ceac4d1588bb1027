#include "api/build_history.h"

#include "base/clock.h"

#include <pthread.h>
#include <search.h>

/* Past any of these, the oldest that is not under way is forgotten. */
#define KNOWN_PER_TEMPLATE 1024
#define KNOWN_PER_OWNER 16384
#define ENDED_LOG_BYTES_PER_OWNER (64 * MIB)

#define BUILD_LOG_BYTES (4 * MIB)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static void *owners, *templates; /* search trees of structs that begin with their names */

void history_lock(void)
{
    pthread_mutex_lock(&lock);
}

void history_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void history_wait(uint64_t deadline_ms)
{
    const struct timespec until = {(time_t)(deadline_ms / 1000),
                                   (long)(deadline_ms % 1000) * 1000000};

    if (deadline_ms == NO_DEADLINE)
        pthread_cond_wait(&changed, &lock);
    else
        pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &until);
}

void history_wake(void)
{
    pthread_cond_broadcast(&changed);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void *look_up(void *const *tree, const char *name)
{
    void **node = tfind(name, tree, compare_names);

    return node ? *node : NULL;
}

/* Returns a struct of `size` bytes, which are zero but for its name; or NULL. */
static void *insert(void **tree, const char *name, size_t size)
{
    char *item = calloc(1, size);

    if (item && tsearch(memcpy(item, name, strlen(name) + 1), tree, compare_names))
        return item;
    free(item);
    return NULL;
}

static struct build_owner *owner_named(const char *name)
{
    struct build_owner *owner = look_up(&owners, name);

    if (!owner && (owner = insert(&owners, name, sizeof(*owner)))) {
        TAILQ_INIT(&owner->announced);
        TAILQ_INIT(&owner->ended);
    }
    return owner;
}

static struct template_history *template_named(const struct template_name *name)
{
    struct template_history *template = look_up(&templates, name->text);

    if (!template && (template = insert(&templates, name->text, sizeof(*template))))
        TAILQ_INIT(&template->builds);
    return template;
}

static void forget(struct build *build)
{
    struct template_history *template = build->template;
    struct build_owner *owner = build->owner;

    if (build->state == BUILD_ANNOUNCED)
        TAILQ_REMOVE(&owner->announced, build, in_state);
    else
        TAILQ_REMOVE(&owner->ended, build, in_state);
    owner->build_count--;
    owner->ended_log_bytes -= build->log.len;
    TAILQ_REMOVE(&template->builds, build, in_template);
    if (--template->count == 0) {
        tdelete(template, &templates, compare_names);
        free(template);
    }
    buffer_done(&build->log);
    free(build->problem);
    free(build->tags);
    free(build);
}

static void make_room(struct build_owner *owner, const struct template_name *name)
{
    struct build *oldest = history_first(name);

    if (oldest && oldest->template->count >= KNOWN_PER_TEMPLATE) {
        while (oldest && build_is_under_way(oldest))
            oldest = TAILQ_NEXT(oldest, in_template);
    } else if (owner->build_count >= KNOWN_PER_OWNER) {
        struct build *ended = TAILQ_FIRST(&owner->ended);
        oldest = TAILQ_FIRST(&owner->announced);
        if (!oldest || (ended && ended->facts.finished_ms < oldest->facts.created_ms))
            oldest = ended;
    } else {
        return;
    }
    if (oldest)
        forget(oldest);
}

int history_add(const char *owner_name, const struct template_name *name,
                const struct template_build *facts, const char *tags, struct error *err)
{
    struct build_owner *owner = owner_named(owner_name);
    AUTO_FREE char *own_tags = strdup(tags);

    if (!owner || !own_tags)
        return err_set(err, -ENOMEM, "out of memory");
    make_room(owner, name);
    struct build *build = malloc(sizeof(*build));
    struct template_history *template = build ? template_named(name) : NULL;
    if (!template) {
        free(build);
        return err_set(err, -ENOMEM, "out of memory");
    }

    *build =
        (struct build){*facts, own_tags, BUILD_ANNOUNCED, .owner = owner, .template = template};
    own_tags = NULL;
    TAILQ_INSERT_TAIL(&template->builds, build, in_template);
    TAILQ_INSERT_TAIL(&owner->announced, build, in_state);
    template->count++;
    owner->build_count++;
    return 0;
}

struct build *history_first(const struct template_name *name)
{
    struct template_history *template = look_up(&templates, name->text);

    return template ? TAILQ_FIRST(&template->builds) : NULL;
}

struct build *history_find(const struct template_name *name, const char *id)
{
    struct build *build = history_first(name);

    while (build && !str_equal(build->facts.id.text, id))
        build = TAILQ_NEXT(build, in_template);
    return build;
}

static void put_line(struct build *build, const char *line)
{
    buffer_put_u64(&build->log, (uint64_t)clock_date_ms());
    buffer_put_str(&build->log, line);
}

void history_log(struct build *build, const char *line)
{
    if (build->log.len >= BUILD_LOG_BYTES)
        return;
    put_line(build, line);
    if (build->log.len >= BUILD_LOG_BYTES)
        put_line(build, "the rest of the log is left out");
}

void history_take_up(struct build *build)
{
    TAILQ_REMOVE(&build->owner->announced, build, in_state);
}

void history_end(struct build *build, const char *problem)
{
    struct build_owner *owner = build->owner;

    while (owner->ended_log_bytes > ENDED_LOG_BYTES_PER_OWNER)
        forget(TAILQ_FIRST(&owner->ended));
    build->state = problem ? BUILD_FAILED : BUILD_READY;
    build->problem = problem ? strdup(problem) : NULL;
    build->facts.finished_ms = clock_date_ms();
    buffer_done(&build->order);
    TAILQ_INSERT_TAIL(&owner->ended, build, in_state);
    owner->ended_log_bytes += build->log.len;
    history_wake();
}

void history_forget(const struct template_name *name)
{
    for (struct build *build = history_first(name), *next; build; build = next) {
        next = TAILQ_NEXT(build, in_template);
        if (!build_is_under_way(build))
            forget(build);
    }
}
