/* The builds that this server has been asked for since it started, with their logs. One that has
 * succeeded is also in its template's table, which outlasts the server.
 *
 * One lock covers all of it. The caller has that lock, and pointers are good only until it lets go.
 * A build that is queued or running is never forgotten, so its pointer stays good.
 */
#pragma once

#include "api/templates.h"

#include <sys/queue.h>

enum build_state {
    BUILD_ANNOUNCED, /* its client is uploading files */
    BUILD_QUEUED,
    BUILD_RUNNING,
    BUILD_READY,
    BUILD_FAILED,
};

TAILQ_HEAD(build_list, build);

struct build_owner {
    char name[OWNER_MAX + 1];
    struct build_list announced, ended; /* the oldest first */
    size_t build_count, ended_log_bytes;
    /* For api/build_queue.c. */
    unsigned queued, running;
    uint64_t last_turn, refused_in_round;
};

struct template_history {
    struct template_name name;
    struct build_list builds; /* the oldest first */
    size_t count;
};

struct build {
    struct template_build facts; /* all but its image */
    char *tags;
    enum build_state state;
    struct build_owner *owner;
    struct template_history *template;
    TAILQ_ENTRY(build) in_template;
    TAILQ_ENTRY(build) in_state; /* one of its owner's lists, or the queue's */

    /* From its start on. */
    uint64_t started_ms;        /* by the monotonic clock; 0 if it was never started */
    struct buffer order;        /* as server/key_plan.h has it, until it ends */
    struct digest_hex likeness; /* the same for builds that differ only in their ids */
    struct buffer log;          /* for each line: u64 date, str text */
    char *problem;
};

void history_lock(void);
void history_unlock(void);
/* Lets go of the lock until any build has changed its state, or until the deadline. */
void history_wait(uint64_t deadline_ms);
void history_wake(void);

int history_add(const char *owner, const struct template_name *name,
                const struct template_build *facts, const char *tags, struct error *err);
/* The oldest of a template's builds, or NULL. TAILQ_NEXT(build, in_template) gives the others. */
struct build *history_first(const struct template_name *name);
struct build *history_find(const struct template_name *name, const char *id);

static inline bool build_is_under_way(const struct build *build)
{
    return build->state == BUILD_QUEUED || build->state == BUILD_RUNNING;
}

/* Whether it has succeeded too lately for that copy of its template's table to be sure to have it.
 */
static inline bool build_is_news(const struct build *build, const struct visible_template *template)
{
    return build->state == BUILD_READY && build->facts.finished_ms >= template->loaded_ms &&
           !tag_table_find(&template->table, build->facts.id.text);
}

void history_log(struct build *build, const char *line);
/* Takes an announced build out of its owner's list, so that it can be queued or ended. */
void history_take_up(struct build *build);
/* For a build that is in no list. `problem` is NULL after a success. */
void history_end(struct build *build, const char *problem);
/* Forgets a template's builds, but for those that are under way. */
void history_forget(const struct template_name *name);
