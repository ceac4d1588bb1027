/* The routes that list, tag and delete templates. api/builds.h has those that make them. */
#pragma once

#include "api/api.h"

int templates_list(struct client *client, struct error *err);
/* The older route, which has no pages. */
int templates_list_all(struct client *client, struct error *err);
int templates_describe(struct client *client, struct error *err);
int templates_describe_with_builds(struct client *client, struct error *err);
int templates_list_builds(struct client *client, struct error *err);
int templates_check_alias(struct client *client, struct error *err);
int templates_list_tags(struct client *client, struct error *err);
int templates_assign_tags(struct client *client, struct error *err);
int templates_remove_tags(struct client *client, struct error *err);
int templates_delete(struct client *client, struct error *err);
