/* A Dockerfile, as a list of steps. The parser is these files, each of which uses those after it:
 *
 *     dockerfile.c              the whole file: outer ARGs, stages, and which of them are needed
 *     dockerfile_step.c         a parsed step, once its variables' values are known
 *     dockerfile_instruction.c  one instruction's flags and arguments
 *     dockerfile_mount.c        the value of RUN's --mount
 *     dockerfile_lines.c        directives, comments, continued lines and here-documents
 *     dockerfile_words.c        quotes and variables
 *     dockerfile_pattern.c      the patterns in variables
 *
 * A step is an object with these members. Those marked * still have their quotes and variables,
 * whose values depend on the image so far.
 *
 *     type, text, line     the instruction's name; all of it, for people; where it begins
 *     words *              its arguments. ENV's are NAME=VALUE, and each of ARG's is a step
 *     argv or command      the exec or shell form of RUN, CMD, ENTRYPOINT, SHELL and HEALTHCHECK.
 *                          ONBUILD's command is its trigger
 *     documents            {name, text, expands}: COPY's and ADD's files, or RUN's #! script. A
 *                          text has variables if it `expands`
 *     name                 a stage's, in lower case
 *     chown *, chmod *, checksum *, exclude *, mount *, from, link, parents, unpack, keep-git-dir,
 *     network, reset, unset                     the flags of those names
 *     sources              all that `from` and the mounts name
 *     backtick             whether that is the escape character
 *     refusal              why the step cannot be carried out; only in a stage that is not needed
 */
#pragma once

#include "build/dockerfile_lines.h"
#include "build/dockerfile_words.h"

#define DOCKERFILE_MAX_BYTES (4 * MIB)
#define DOCKERFILE_MAX_STEPS 2000

struct dockerfile_source {
    const char *text;        /* UTF-8 */
    const json_t *arguments; /* from --build-arg */
    const char *target;      /* a stage's name, or NULL for the last stage */
    bool is_trigger;         /* it is what an ONBUILD left, and has no FROM */
};

/* Sets these in `parsed`:
 *
 *     faults     {line, text}, in the file's order. If there are any, the rest is of no use
 *     steps      from the first FROM on
 *     outer      NAME=VALUE for each ARG from before that, and the predefined ones
 *     target     the index of the step that begins the stage to be built
 */
void dockerfile_parse(const struct dockerfile_source *source, json_t *parsed);

/* Sets in `expanded` the members of `step` that have variables, as plain text; and for "mount",
 * "mounts", which build/dockerfile_mount.h describes. */
int dockerfile_expand_step(const json_t *step, const json_t *variables, json_t *expanded,
                           struct error *err);

/* The index of the FROM that begins the stage `name`, which is defined before the step `before`.
 * -1 if there is none. A stage's number is a name too, if `takes_numbers`. */
ssize_t dockerfile_find_stage(const json_t *steps, const char *name, size_t before,
                              bool takes_numbers);

static inline bool step_is(const json_t *step, const char *type)
{
    return str_equal(json_get_text(step, "type", ""), type);
}
