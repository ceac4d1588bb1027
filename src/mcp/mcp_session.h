/* The one sandbox behind `cloche mcp`, with its snapshots. It starts when it is first needed, and
 * again if it is lost. Its labels only grow, even through a rollback: the model remembers what it
 * has seen. */
#pragma once

#include "client/ending.h"
#include "client/sandbox_snapshot.h"
#include "run/run.h"

#define SNAPSHOTS_MAX 16
#define SNAPSHOT_NAME_MAX 63

struct mcp_session {
    const struct home *home;
    const struct run *run;  /* which has a task */
    struct sandbox sandbox; /* its name is empty if there is none */
    bool was_admitted;
    size_t denials_told;
    struct mcp_snapshot {
        char name[SNAPSHOT_NAME_MAX + 1];
        struct sandbox_snapshot saved;
    } snapshots[SNAPSHOTS_MAX]; /* the latest is last */
    size_t snapshot_count;
};

void mcp_session_init(struct mcp_session *mcp, const struct home *home, const struct run *run);
void mcp_session_done(struct mcp_session *mcp);

/* Adds an entry to the task's log, and releases `fields`. */
int mcp_session_log(const struct mcp_session *mcp, const char *event, json_t *fields,
                    struct error *err);

/* Before each use. */
int mcp_session_prepare(struct mcp_session *mcp, struct error *err);
/* After one: whether the sandbox has died. The next use then gets a new one. */
bool mcp_session_is_lost(struct mcp_session *mcp, enum ending *ret_ending);
/* Appends a line for each new denial. */
void mcp_session_tell_denials(struct mcp_session *mcp, struct buffer *text);
/* Returns the artifacts, if there is a folder for them. */
int mcp_session_collect(struct mcp_session *mcp, struct run_report *report, struct error *err);

/* Replaces one of the same name. */
int mcp_session_snapshot(struct mcp_session *mcp, const char *name, const struct mcp_snapshot **ret,
                         struct error *err);
/* To the latest, if `name` is NULL. After a failure the sandbox is as it was. */
int mcp_session_roll_back(struct mcp_session *mcp, const char *name,
                          const struct mcp_snapshot **ret, struct error *err);
