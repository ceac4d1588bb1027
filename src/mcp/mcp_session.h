/* The one sandbox behind `cloche mcp`, with its snapshots. It starts when it is first needed, and
 * again if it is lost. Its labels only grow, even through a rollback: the model remembers what it
 * has seen. */
#pragma once

#include "client/ending.h"
#include "run/run.h"
#include "wire/session_protocol.h"

#define SNAPSHOTS_MAX 16
#define SNAPSHOT_NAME_MAX 63

struct workbench {
    const struct home *home;
    const struct task *task; /* which has a mandate */
    struct sandbox sandbox;
    char session[SESSION_NAME_DIGITS + 1]; /* empty if there is no sandbox */
    bool was_admitted;
    size_t denials_told;
    struct keepsake {
        char name[SNAPSHOT_NAME_MAX + 1];
        char folder[SESSION_NAME_DIGITS + 1];
        struct digest_hex image, kit;
        struct limits limits;
        bool memory;
        int holds[2];           /* on its folder and its kit */
    } snapshots[SNAPSHOTS_MAX]; /* the latest is last */
    size_t snapshot_count;
};

void workbench_init(struct workbench *bench, const struct home *home, const struct task *task);
void workbench_done(struct workbench *bench);

/* Before each use. */
int workbench_prepare(struct workbench *bench, struct error *err);
/* After one: whether the sandbox has died. The next use then gets a new one. */
bool workbench_is_lost(struct workbench *bench, enum ending *ret_ending);
/* Appends a line for each new denial. */
void workbench_tell_denials(struct workbench *bench, struct buffer *text);
/* Returns the artifacts, if there is a folder for them. */
int workbench_collect(struct workbench *bench, struct task_report *report, struct error *err);

/* Replaces one of the same name. */
int workbench_snapshot(struct workbench *bench, const char *name, const struct keepsake **ret,
                       struct error *err);
/* To the latest, if `name` is NULL. After a failure the sandbox is as it was. */
int workbench_roll_back(struct workbench *bench, const char *name, const struct keepsake **ret,
                        struct error *err);
