#include "unpack/accounts.h"

#include "base/io.h"
#include "unpack/text_file.h"
#include "wire/protocol.h"

#define NAME_MAX_BYTES 32 /* as useradd has it */
#define LAST_ID 60000

/* How a line of a list begins that is about `name`. */
struct line_start {
    char text[NAME_MAX_BYTES + sizeof(":")];
};

static struct line_start line_start(const char *name)
{
    struct line_start start;

    snprintf(start.text, sizeof(start.text), "%s:", name);
    return start;
}

static bool is_valid_name(const char *name)
{
    size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");

    return len > 0 && len <= NAME_MAX_BYTES && !name[len] && !strchr("-.", *name);
}

/* The third field, which is the id in both /etc/passwd and /etc/group. */
static unsigned long id_in(const char *line)
{
    for (int field = 0; field < 2; field++) {
        line += strcspn(line, ":\n");
        if (*line++ != ':')
            return ULONG_MAX;
    }
    return strtoul(line, NULL, 10);
}

/* The first from `least` on that the list does not have, or one above LAST_ID. */
static unsigned long free_id(struct buffer *list, unsigned long least)
{
    bool is_taken[LAST_ID + 1] = {0};

    for (const char *line = buffer_text(list) ?: ""; *line; line += *line == '\n') {
        unsigned long id = id_in(line);
        if (id <= LAST_ID)
            is_taken[id] = true;
        line += strcspn(line, "\n");
    }
    while (least <= LAST_ID && is_taken[least])
        least++;
    return least;
}

static int add_group(const struct placer *placer, const char *name, unsigned long uid,
                     unsigned long *ret_gid, struct error *err)
{
    AUTO_BUFFER struct buffer groups = {0};

    int r = text_file_read("/etc/group", &groups, err);
    if (r < 0)
        return r;
    const char *present = text_file_find_line(&groups, line_start(name).text);
    *ret_gid = uid == 0 ? 0 : present ? id_in(present) : free_id(&groups, uid);
    if (*ret_gid > LAST_ID)
        return err_set(err, -ERANGE, "/etc/group has no usable id for '%s'", name);
    if (present)
        return 0;
    buffer_printf(&groups, "%s:x:%lu:\n", name, *ret_gid);
    return text_file_write(placer, "/etc/group", 0644, &groups, err);
}

/* Without this line, PAM takes the account for a broken one, and sudo and su refuse it. */
static int add_shadow(const struct placer *placer, const char *name, struct error *err)
{
    char line[128];

    if (access("/etc/shadow", F_OK) < 0)
        return 0;
    snprintf(line, sizeof(line), "%s:*::0:99999:7:::", name);
    return text_file_add_line(placer, "/etc/shadow", 0600, line_start(name).text, line, err);
}

int accounts_add(const struct placer *placer, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer users = {0};
    bool is_root = str_equal(name, "root");
    unsigned long gid = 0;

    if (!is_valid_name(name))
        return err_set(err, -EINVAL,
                       "'%.40s' cannot be an account's name; use up to %d letters, digits, dots, "
                       "dashes and underscores",
                       name, NAME_MAX_BYTES);
    int r = text_file_read("/etc/passwd", &users, err);
    if (r < 0 || text_file_find_line(&users, line_start(name).text))
        return r;
    unsigned long uid = is_root ? 0 : free_id(&users, GUEST_USER_ID);
    if (uid > LAST_ID)
        return err_set(err, -ERANGE, "/etc/passwd has no id left for '%s'", name);
    r = add_group(placer, name, uid, &gid, err);
    if (r < 0)
        return r;
    buffer_printf(&users, "%s:x:%lu:%lu::%s/%s:%s\n", name, uid, gid, is_root ? "" : "/home", name,
                  access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh");
    r = text_file_write(placer, "/etc/passwd", 0644, &users, err);
    if (r < 0)
        return r;
    return add_shadow(placer, name, err);
}

int accounts_join_group(const struct placer *placer, const char *name, const char *group,
                        struct error *err)
{
    AUTO_BUFFER struct buffer groups = {0};
    AUTO_BUFFER struct buffer joined = {0};

    int r = text_file_read("/etc/group", &groups, err);
    if (r < 0)
        return r;
    const char *line = text_file_find_line(&groups, line_start(group).text);
    if (!line)
        return 0;
    const char *end = line + strcspn(line, "\n");
    const char *members = (char *)memrchr(line, ':', (size_t)(end - line)) + 1;
    for (const char *at = members; at < end; at += strcspn(at, ",\n") + 1) {
        if (strcspn(at, ",\n") == strlen(name) && str_starts(at, name))
            return 0;
    }
    const char *text = (const char *)groups.data;
    buffer_printf(&joined, "%.*s%s%s%s", (int)(end - text), text, members < end ? "," : "", name,
                  end);
    return text_file_write(placer, "/etc/group", 0644, &joined, err);
}
