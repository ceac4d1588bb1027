/* The host's own proxy, from the usual variables. Nothing here opens a socket. */
#pragma once

#include "base/buffer.h"
#include "policy/rule.h"

struct upstream_settings {
    const char *http, *https, *exempt; /* "" if unset */
};

struct upstream {
    struct target server;     /* the port is 0 if there is none */
    char authorization[1024]; /* a header's value, or empty */
};

struct upstreams {
    struct upstream http, https;
    const char *exempt;
};

struct upstream_settings upstream_settings_from_env(void);
void upstream_settings_put(struct buffer *buf, const struct upstream_settings *settings);
struct upstream_settings upstream_settings_take(struct cursor *cur);

/* An error never quotes a setting, which may hold a password. */
int upstreams_parse(struct upstreams *upstreams, const struct upstream_settings *settings,
                    struct error *err);
/* NULL to go directly. */
const struct upstream *upstreams_choose(const struct upstreams *upstreams,
                                        const struct target *target);
