/* Templates, builds and tags in the forms of E2B's API. They join what a template's table says with
 * the builds that are only in the history. Each takes the history's lock. */
#pragma once

#include "api/build_history.h"

const char *view_build_state(enum build_state state);
json_t *view_tags(const char *tags);

/* TemplateBuildWithTags, the newest first. */
json_t *view_builds(const struct visible_template *template);
/* TemplateTag. A tag shows a build from its start on, unless that fails and the tag had another. */
json_t *view_assigned_tags(const struct visible_template *template);
/* With the members of both Template and TemplateV2. NULL if it has no build of any kind. */
json_t *view_template(const struct visible_template *template, const json_t *uses);
