/* A list that every node has a part of, as one. */
#pragma once

#include "gateway/client.h"

struct list_form {
    const char *path;
    /* The members by which a paged list is ordered. NULL for one that is simply joined. */
    const char *date_key, *id_key;
    size_t page_max; /* 0 if it has no pages */
    bool has_order;
};

/* NULL if the target is no such list. */
const struct list_form *merge_form(const char *target);
/* A node that does not answer is left out, as its sandboxes are lost. */
int merge_lists(struct client *client, const struct list_form *form, struct error *err);
