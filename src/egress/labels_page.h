/* A sandbox's labels, in a page that its keeper and its proxy share. So each sees at once what the
 * other has added, with nothing to acknowledge and nothing lost when the proxy is killed. */
#pragma once

#include "policy/labels.h"

#include <stdatomic.h>

enum {
    TAINT_PAGE_FD,
    TAINT_SEALED_FD, /* readable from the moment that the labels seal the sandbox */
    TAINT_FD_COUNT,
};

/* All zero has no labels, and is not shared yet. */
struct taint {
    atomic_uint *page;
    atomic_uint known; /* the other side cannot take these back */
    int fds[TAINT_FD_COUNT];
};

/* For the keeper, which passes `fds` on; and for the proxy, which gets them. */
int taint_share(struct taint *taint, struct error *err);
int taint_join(struct taint *taint, const int fds[TAINT_FD_COUNT], struct error *err);
void taint_done(struct taint *taint);

unsigned taint_get(struct taint *taint);
/* Returns whether this is what sealed it. */
bool taint_raise(struct taint *taint, unsigned labels);
