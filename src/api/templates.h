/* Templates as a key sees them: the operator's, and those that its owner has built. What a client
 * calls one is its alias. Its name on the host also says whose it is. */
#pragma once

#include "api/api.h"
#include "template/names.h"

struct template_name {
    char text[OWNER_MAX + TEMPLATE_NAME_MAX + 2];
};

struct visible_template {
    struct template_reference asked; /* its alias, and any tag or build that came with that */
    struct template_name name;
    struct tag_table table;
    int64_t loaded_ms; /* a build that has ended since this date may be missing from the table */
};

#define AUTO_VISIBLE(name) AUTO(visible_template_done) struct visible_template name = {0}

void visible_template_done(struct visible_template *template);

/* Reads ALIAS, ALIAS:TAG or ALIAS:BUILD_ID. As on E2B, case and outer spaces do not count. */
int templates_parse(const char *text, struct template_reference *ret, struct error *err);
/* Appends each of a request's tags, and a comma, to `out`, unless it is there already. */
int templates_read_tags(const json_t *list, struct buffer *out, struct error *err);

/* OWNER.ALIAS, or for the default owner just ALIAS if that cannot be taken for another's. */
struct template_name templates_own_name(const struct client *client, const char *alias);
/* The reverse. NULL if the client could not have built a template of that name. */
const char *templates_own_alias(const struct client *client, const char *name);

/* Finds the template, whether or not it has the tag or build that `text` names. After -ENOENT its
 * table is empty, and its name is the one that the client's own would have. */
int templates_find(const struct client *client, const char *text, struct visible_template *template,
                   struct error *err);
/* The same, with the finished build that `text` means. That points into the template's table. */
int templates_find_build(const struct client *client, const char *text,
                         struct visible_template *template, const struct template_build **ret_build,
                         struct error *err);

struct host_reference {
    char text[sizeof(struct template_name) + 1 + TAG_MAX];
};
/* What the client has asked for, in the host's words. */
struct host_reference templates_reference(const struct visible_template *template);
/* What the sandboxes of a build get, unless they ask for other sizes. */
struct limits templates_limits(const struct template_build *build);

/* Returns 1, with its date, if a template has this name among the client's own. For the default
 * owner those include the operator's. */
int templates_find_own(const struct client *client, const char *alias, int64_t *ret_named_ms,
                       struct error *err);
/* Whether it means one of Cloche's own templates. */
bool templates_is_reserved(const char *alias);
/* Fails unless the client may give a template this name. */
int templates_check_free(const struct client *client, const char *alias, struct error *err);

/* Counts a sandbox that has been created from it. */
void templates_note_use(const struct visible_template *template);
/* Gives {"count", "last_ms"}, or NULL if it has not been used. */
int templates_get_uses(const struct visible_template *template, json_t **ret_uses,
                       struct error *err);
