/* A sandbox's labels, in a page that its keeper and its proxy share. So each sees at once what the
 * other has added, with nothing to acknowledge and nothing lost when the proxy is killed. The
 * count for max_transfer is there too, so that each proxy goes on from the last one's. */
#pragma once

#include "policy/labels.h"

#include <stdatomic.h>

enum {
    LABELS_PAGE_PAGE_FD,
    LABELS_PAGE_SEALED_FD, /* readable from the moment that the labels seal the sandbox */
    LABELS_PAGE_FD_COUNT,
};

struct shared_counts {
    atomic_uint labels;
    _Atomic uint64_t transferred_bytes;
    atomic_uint keyring_generation; /* the keeper adds one whenever a value may have changed */
    atomic_uint connections;        /* that the proxy has open */
};

/* All zero has no labels, and is not shared yet. */
struct labels_page {
    struct shared_counts *page;
    atomic_uint known;                /* the other side cannot take these back */
    uint64_t first_transferred_bytes; /* with which the page begins */
    int fds[LABELS_PAGE_FD_COUNT];
};

/* For the keeper, which passes `fds` on; and for the proxy, which gets them. */
int labels_page_share(struct labels_page *labels_page, struct error *err);
int labels_page_join(struct labels_page *labels_page, const int fds[LABELS_PAGE_FD_COUNT],
                     struct error *err);
void labels_page_done(struct labels_page *labels_page);

uint64_t labels_page_transferred(const struct labels_page *labels_page);
unsigned labels_page_get(struct labels_page *labels_page);
/* Returns whether this is what sealed it. */
bool labels_page_raise(struct labels_page *labels_page, unsigned labels);
