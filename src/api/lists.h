/* The routes that list, with their filters and pages. */
#pragma once

#include "api/api.h"

int lists_sandboxes(struct client *client, struct error *err);
/* The older route: only running ones, and no pages. */
int lists_running(struct client *client, struct error *err);
int lists_ended(struct client *client, struct error *err);
int lists_snapshots(struct client *client, struct error *err);

/* Records are in order of their start and then their id, so a page's last one says where the next
 * begins. */
struct page {
    uint64_t limit;
    bool ascending;
    json_int_t after_ms;
    char after_id[OWNER_MAX + 1];
};

/* Its `limit` is at most `most`, and that by default. */
int lists_read_page(const char *target, uint64_t most, struct page *page, struct error *err);
/* A gateway asks each node for its own, and one of them for the store's too. */
bool lists_want_remote(const struct client *client);
/* How many items a page is to have, by the request's query. */
int lists_read_limit(const char *target, uint64_t *ret_limit, struct error *err);

/* For a filter. Both have commas between their words. */
bool lists_has_only(const char *words, const char *known);
