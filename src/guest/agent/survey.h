/* Finds how the current folder differs from the inputs, without listing what git ignores.
 *
 * In a session it is asked again and again. So it watches the folders with inotify, remembers its
 * findings in a file in memory, and looks again only where something has happened. Whenever it
 * cannot be sure of that, and now and then for what inotify does not report, it looks everywhere.
 */
#pragma once

#include "guest/agent/files.h"
#include "guest/agent/ledger.h"
#include "wire/protocol.h"
#include "wire/tree.h"

/* If there is no room for all, the first of these come back. */
enum finding_rank {
    RANK_INPUT,
    RANK_NEW,
    RANK_ASIDE, /* in a hidden folder or outside the project, or a notice */
    RANK_IGNORED,
    RANK_REMARK, /* nothing is lost if it is left out */
    RANK_UNTOLD, /* a folder of the image's, which may yet be written in */
};

struct finding {
    char *path;
    enum tree_kind kind;
    enum finding_rank rank;
    struct stamp stamp; /* of a file */
    bool was_sent;      /* the host has the file as it is */
    bool is_due;        /* it has not, and there is room for it */
};

struct survey {
    const struct files_place *place;
    const struct get_request *request;
    struct buffer findings; /* of struct finding */
    uint64_t uncounted;     /* more, for which there was no memory */
    bool is_as_before;      /* nothing has happened since the last survey, and no file is due */
    struct buffer watches;  /* for each, u32 its descriptor and str its folder */
    bool is_blind;          /* a folder could not be watched */
    uint64_t walked_at_ms;
};

static inline struct finding *survey_findings(const struct survey *survey, size_t *ret_count)
{
    *ret_count = survey->findings.len / sizeof(struct finding);
    return (struct finding *)(void *)survey->findings.data;
}

/* `place` and `request` must be set. */
int survey_take(struct survey *survey, struct error *err);
/* Once the findings have been sent. Without this, the next survey begins afresh. */
void survey_remember(const struct survey *survey);
void survey_done(struct survey *survey);
