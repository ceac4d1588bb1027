/* An image's accounts, read from the files beneath the caller's root. A static program has no name
 * service, and an image's must not be loaded. */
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

/* USER or USER:GROUP, each a name or a number, as in a Dockerfile. -ENOKEY for an unknown name. */
int user_find(const char *text, struct user *ret, struct error *err);
size_t user_groups(const struct user *user, gid_t groups[USER_MAX_GROUPS]);

/* The number, if it has no name. */
struct account_name user_name(uid_t uid);
struct account_name group_name(gid_t gid);
