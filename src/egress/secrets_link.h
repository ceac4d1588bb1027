/* The proxy's side of cloche-secrets. Which hosts have secrets and rules is fixed for the proxy's
 * life. Values are asked for when needed, and kept for as long as they cannot have changed. */
#pragma once

#include "base/packet.h"
#include "egress/labels_page.h"
#include "egress/mask.h"
#include "egress/placeholder.h"
#include "egress/sigv4.h"
#include "policy/decide.h"

#include <pthread.h>

struct linked_secret {
    struct secret secret; /* without its source */
    struct placeholder placeholder;
};

struct linked_header {
    struct rule where; /* with no port, it is for HTTPS on any */
    const char *name;  /* "" if it only stands for a host whose rules set nothing */
    const char *value;
    bool has_credential;
    bool is_conditional; /* it is set only where the request has this very value already */
};

/* All zero has no secrets. */
struct secrets_link {
    int fd;
    int64_t created_ms;
    struct linked_secret *secrets;
    size_t secret_count;
    struct linked_header *headers;
    size_t header_count;
    const struct shared_counts *counts;
    struct packet layout; /* every string here points into it */
    pthread_mutex_t lock;
    struct kept_answer *answers;
};

struct secret_value {
    const char *failure;    /* why there is none, or NULL */
    struct sigv4_keys keys; /* `secret` alone, unless it signs */
    struct cursor masked;   /* strings: what it is and has been, even after a failure */
    struct buffer bytes;
};

/* Waits for the layout. */
int secrets_link_open(struct secrets_link *link, int fd, const struct shared_counts *counts,
                      struct error *err);

/* A secret or a header by its `index`, or a stored value by its `reference`; the other is 0 or "".
 * The result needs secret_value_done(). Any thread may call this. */
struct secret_value secrets_link_get(struct secrets_link *link, enum keyring_kind kind,
                                     size_t index, const char *reference);
void secret_value_done(struct secret_value *value);
/* Returns false if the mask is full. */
bool secret_value_hide(const struct secret_value *value, struct mask *mask);
