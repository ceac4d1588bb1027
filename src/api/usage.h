/* What each sandbox has been using. Keepers measure it, and this process keeps the samples in
 * memory. Any thread may call these. */
#pragma once

#include "base/json.h"
#include "client/usage.h"
#include "state/record.h"

struct usage_sample {
    int64_t date_ms;
    struct usage_reading reading;
};

/* A thread, which samples every session on this host. */
void *usage_keep_sampling(void *unused);

/* These wait only briefly for a keeper or a guest. */
void usage_sample_now(const char *id, const char *session);
/* For one that is hibernated: it uses no CPU, and has the memory and the files that it had. */
void usage_sample_hibernated(const struct record *record);
/* For those that have never been asked. `sessions` has their names by their sandboxes' ids. */
void usage_sample_new(json_t *sessions);

/* The sandboxes of `cloche mcp` that are running now, with their ids as the object's keys. */
json_t *usage_find_attached(void);

/* Returns false unless there is a recent one. */
bool usage_latest(const char *id, struct usage_sample *ret_sample);
/* Appends all its samples, the oldest first. */
void usage_history(const char *id, struct buffer *samples);
