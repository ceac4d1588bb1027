/* The guest's accounts, read from its own files: a static program has no name service. */
#pragma once

#include "base/error.h"

#include <limits.h>
#include <sys/types.h>

#define USER_MAX_GROUPS 64

struct account_name {
    char text[64];
};

struct user {
    struct account_name name;
    uid_t uid;
    gid_t gid;
    char home[PATH_MAX];
};

/* NULL or "" is the sandbox's usual user. -ENOKEY if there is no such account. */
int user_find(const char *name, struct user *ret, struct error *err);
size_t user_groups(const struct user *user, gid_t groups[USER_MAX_GROUPS]);

/* The number, if it has no name. */
struct account_name user_name(uid_t uid);
struct account_name group_name(gid_t gid);
