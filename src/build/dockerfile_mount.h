/* The value of RUN's --mount, as an object:
 *
 *     type                    bind, cache, tmpfs, secret or ssh
 *     target                  absent for a secret that is only a variable
 *     source, from, id, sharing, env     text. A cache and a secret always have an id
 *     readonly, required      booleans. The first is always there
 *     mode, uid, gid, size    numbers
 */
#pragma once

#include "build/dockerfile_words.h"

/* Without variables in `rules`, the options that need some are left unchecked. */
int dockerfile_read_mount(const char *text, const struct word_rules *rules, json_t *mount,
                          struct error *err);
