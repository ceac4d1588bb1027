/* A layer while it is being made. It is the upper folder of an overlay on its stack.
 *
 * Each layer makes a look-up slower, so in a tall stack a new one takes the place of the topmost,
 * and begins as hard links to that one's files. Where the state folder cannot hold an overlay's
 * upper folder, every layer does so, and no stack has more than one.
 */
#pragma once

#include "template/stack.h"

struct layer_draft {
    const struct home *home;
    char path[PATH_MAX];
    char files[PATH_MAX]; /* all of the stack's, to be changed */
    struct stack beneath;
    struct layer_name top; /* of the stack that it began with, or empty */
    int fd, root_fd;
    bool replaces_top, is_mounted;
};

#define AUTO_LAYER_DRAFT(name) \
    AUTO(layer_draft_done) struct layer_draft name = {.fd = -1, .root_fd = -1}

/* Creates its folder in `parent`. `top` describes the stack's topmost layer. The caller has a mount
 * namespace of its own. */
int layer_draft_begin(struct layer_draft *draft, const struct home *home, const char *parent,
                      const struct stack *stack, const struct layer_facts *top, struct error *err);
/* Makes `draft->path` a layer that is ready for stack_adopt_layer(). `ret_name` is empty if nothing
 * has changed. */
int layer_draft_finish(struct layer_draft *draft, struct layer_name *ret_name, struct error *err);
/* Removes whatever has not been adopted. */
void layer_draft_done(struct layer_draft *draft);
