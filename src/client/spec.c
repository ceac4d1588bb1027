#include "client/spec.h"

void sandbox_spec_put(struct buffer *buf, const struct sandbox_spec *spec)
{
    buffer_put_str(buf, spec->tier->engine);
    buffer_put_str(buf, spec->template);
    limits_put(buf, &spec->limits);
    buffer_put_u32(buf, spec->cold);
    buffer_put_str(buf, spec->image ?: "");
    buffer_put_str(buf, spec->saved ?: "");
    buffer_put_str(buf, spec->runtime_copy ?: "");
    buffer_put_u32(buf, spec->copies_folders);
    buffer_put_u32(buf, (uint32_t)spec->folder_count);
    for (size_t i = 0; i < spec->folder_count; i++) {
        buffer_put_str(buf, spec->folders[i].host);
        buffer_put_str(buf, spec->folders[i].guest);
    }
}

static const char *take_optional(struct cursor *cur)
{
    const char *text = cursor_str(cur);

    return *text ? text : NULL;
}

int sandbox_spec_take(struct cursor *cur, struct sandbox_spec *spec, struct error *err)
{
    const char *engine = cursor_str(cur);

    *spec = (struct sandbox_spec){.template = cursor_str(cur)};
    spec->limits = limits_take(cur);
    spec->cold = cursor_u32(cur) != 0;
    spec->image = take_optional(cur);
    spec->saved = take_optional(cur);
    spec->runtime_copy = take_optional(cur);
    spec->copies_folders = cursor_u32(cur) != 0;
    spec->folder_count = cursor_u32(cur);
    for (size_t i = 0; i < MIN(spec->folder_count, FOLDERS_MAX); i++) {
        spec->folders[i].host = cursor_str(cur);
        spec->folders[i].guest = cursor_str(cur);
    }
    if (cur->failed || spec->folder_count > FOLDERS_MAX)
        return err_set(err, -EPROTO, "the request for a sandbox is malformed");
    int r = limits_check(&spec->limits, err);
    return r < 0 ? r : tier_find_engine(engine, &spec->tier, err);
}
