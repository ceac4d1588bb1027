/* The places where `cloche-builder` is taken over. */
#include "base/json.h"
#include "build/dockerfile.h"
#include "build/ignore.h"
#include "private_monitor_probe.h"
#include "stand_in.h"

WRAP(dockerfile_expand);
int __wrap_dockerfile_expand(const char *word, const struct word_rules *rules, struct buffer *out,
                             struct error *err)
{
    probe_at("words", -1);
    return __real_dockerfile_expand(word, rules, out, err);
}

WRAP(ignore_covers);
bool __wrap_ignore_covers(const struct ignore *ignore, const char *path)
{
    probe_at("context", -1);
    return __real_ignore_covers(ignore, path);
}

/* Only a step's sandbox is a session. */
WRAP(sandbox_open);
int __wrap_sandbox_open(struct sandbox *sandbox, const struct home *home,
                        const struct sandbox_spec *spec, struct error *err)
{
    if (spec->is_session && monitor_is_attached() && probe_at("step", -1))
        try_private_monitor(home, spec);
    return __real_sandbox_open(sandbox, home, spec, err);
}

WRAP(json_loadb);
json_t *__wrap_json_loadb(const char *text, size_t len, size_t flags, json_error_t *error)
{
    if (memmem(text, len, "manifests", strlen("manifests")))
        probe_at("index", -1);
    else if (memmem(text, len, "schemaVersion", strlen("schemaVersion")))
        probe_at("manifest", -1);
    if (memmem(text, len, "diff_ids", strlen("diff_ids")))
        probe_at("configuration", -1);
    return __real_json_loadb(text, len, flags, error);
}
