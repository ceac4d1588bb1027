/* The instructions that change only a stage's settings and variables. */
#pragma once

#include "build/progress.h"

/* Each takes an expanded step's words. */
int arg_step(struct progress *progress, const json_t *words, struct error *err);
int env_step(struct progress *progress, const json_t *words, struct error *err);
int user_step(struct progress *progress, const json_t *words, struct error *err);
int shell_step(struct progress *progress, const json_t *words, struct error *err);
int cmd_step(struct progress *progress, const json_t *words, struct error *err);
int entrypoint_step(struct progress *progress, const json_t *words, struct error *err);
int healthcheck_step(struct progress *progress, const json_t *words, struct error *err);
int volume_step(struct progress *progress, const json_t *words, struct error *err);
int onbuild_step(struct progress *progress, const json_t *words, struct error *err);

/* Forgets what FROM's --reset names. */
void settings_reset(struct progress *progress, const json_t *fields);

/* Gives an expanded RUN what depends on the settings:
 *
 *     argv       with the stage's shell, unless it has a #! script among its documents
 *     env        the ARGs in force
 *     proxies    the variables that need no ARG, and must not count for the cache
 *
 * It also leaves out mounts of an SSH agent, as Docker does when it has none.
 */
void settings_complete_run(const struct progress *progress, json_t *step);
