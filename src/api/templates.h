/* Templates as a key sees them: the operator's, and those that its owner has built. */
#pragma once

#include "api/api.h"
#include "template/store.h"

struct template_name {
    char text[OWNER_MAX + TEMPLATE_NAME_MAX + 3];
};

/* What a template that this client builds is called on the host: OWNER.NAME, or for the default
 * owner NAME. */
struct template_name templates_own_name(const struct client *client, const char *alias);

/* `ret_name` gets its name on the host. */
int templates_open(const struct client *client, const char *alias, struct template_name *ret_name,
                   struct image *image, struct error *err);
/* Returns 1, with its date, if a template has this name among the client's own. For the default
 * owner those include the operator's. */
int templates_find_own(const struct client *client, const char *alias, int64_t *ret_named_ms,
                       struct error *err);
/* Fails unless the client may give a template this name. */
int templates_check_free(const struct client *client, const char *alias, struct error *err);

int templates_describe(struct client *client, struct error *err);
int templates_delete(struct client *client, struct error *err);
int templates_refuse_tags(struct client *client, struct error *err);
