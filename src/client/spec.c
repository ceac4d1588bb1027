#include "client/spec.h"

#include "egress/keyring.h"
#include "wire/session_protocol.h"

static int check_session(const struct sandbox_spec *spec, struct error *err)
{
    if (!spec->sudo)
        return err_set(err, -ENOTSUP,
                       "a long-lived sandbox cannot be denied sudo, since envd runs commands as "
                       "any user; use 'cloche run'");
    return 0;
}

/* Recovery and the sweeps tell a sandbox's lifetime from its name. */
static int check_name(const struct sandbox_spec *spec, struct error *err)
{
    const char *name = spec->name;

    if (!name && spec->lifetime == LIFETIME_DETACHED)
        return err_set(err, -EINVAL, "a detached sandbox needs a name, or nothing could end it");
    if (!name)
        return 0;
    if (!spec->is_session)
        return err_set(err, -EINVAL, "only a session can have a name or be detached");
    if (strlen(name) != SESSION_NAME_DIGITS || strpbrk(name, "/.") ||
        session_is_attached(name) != (spec->lifetime == LIFETIME_ATTACHED))
        return err_set(err, -EINVAL, "the session's name is malformed");
    return 0;
}

int sandbox_spec_check(const struct sandbox_spec *spec, struct error *err)
{
    if (spec->sudo && !spec->limits.writable)
        return err_set(err, -EINVAL,
                       "sudo needs a writable system, so that all that root writes counts against "
                       "the disk limit");
    if (spec->saved && !spec->is_session)
        return err_set(err, -EINVAL, "saved memory can be restored only as a session");
    if (spec->has_secrets && spec->lifetime == LIFETIME_DETACHED)
        return err_set(err, -EINVAL, "a detached sandbox takes its secrets from a keyring");
    int r = keyring_check(spec->keyring, err);
    if (r < 0)
        return r;
    r = check_name(spec, err);
    if (r < 0)
        return r;
    return spec->is_session ? check_session(spec, err) : 0;
}

void sandbox_folders_put(struct buffer *buf, const struct sandbox_spec *spec)
{
    buffer_put_u32(buf, spec->copies_folders);
    buffer_put_u32(buf, (uint32_t)spec->folder_count);
    for (size_t i = 0; i < spec->folder_count; i++) {
        buffer_put_str(buf, spec->folders[i].host);
        buffer_put_str(buf, spec->folders[i].guest);
        buffer_put_u32(buf, spec->folders[i].labels);
        buffer_put_u32(buf, spec->folders[i].owner);
    }
}

void sandbox_folders_take(struct cursor *cur, struct sandbox_spec *spec)
{
    spec->copies_folders = cursor_u32(cur) != 0;
    uint32_t count = cursor_u32(cur);
    cur->failed |= count > FOLDERS_MAX;
    spec->folder_count = MIN(count, FOLDERS_MAX);
    for (size_t i = 0; i < spec->folder_count; i++) {
        spec->folders[i].host = cursor_str(cur);
        spec->folders[i].guest = cursor_str(cur);
        spec->folders[i].labels = cursor_u32(cur);
        spec->folders[i].owner = cursor_u32(cur);
    }
}

void sandbox_spec_put(struct buffer *buf, const struct sandbox_spec *spec)
{
    buffer_put_str(buf, spec->tier->engine);
    buffer_put_str(buf, spec->template);
    limits_put(buf, &spec->limits);
    buffer_put_u32(buf, spec->cold);
    buffer_put_str(buf, spec->image ?: "");
    buffer_put_str(buf, spec->saved ?: "");
    buffer_put_str(buf, spec->runtime_copy ?: "");
    buffer_put_u32(buf, spec->is_session);
    buffer_put_str(buf, spec->sealed_mounts ?: "");
    sandbox_folders_put(buf, spec);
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
    spec->is_session = cursor_u32(cur) != 0;
    spec->sealed_mounts = take_optional(cur);
    sandbox_folders_take(cur, spec);
    if (cur->failed)
        return err_set(err, -EPROTO, "the request for a sandbox is malformed");
    int r = limits_check(&spec->limits, err);
    if (r < 0)
        return r;
    return tier_find_engine(engine, &spec->tier, err);
}

void sandbox_claim_put(struct buffer *buf, const struct sandbox_spec *spec)
{
    limits_put(buf, &spec->limits);
    buffer_put_u32(buf, spec->lifetime);
    buffer_put_str(buf, spec->name ?: "");
    buffer_put_u32(buf, spec->sudo);
    buffer_put_str(buf, spec->policy ?: "");
    buffer_put_u32(buf, spec->has_secrets);
    buffer_put_u32(buf, spec->public_only);
    buffer_put_u32(buf, spec->is_clone);
    buffer_put_u32(buf, spec->labels);
    keyring_put(buf, spec->keyring);
    buffer_put_u64(buf, spec->transferred_bytes);
    buffer_put_str(buf, spec->step_mounts ?: "");
}

int sandbox_claim_take(struct cursor *cur, struct sandbox_spec *spec, struct error *err)
{
    spec->limits = limits_take(cur);
    uint32_t lifetime = cursor_u32(cur);
    spec->name = take_optional(cur);
    spec->is_session = spec->name != NULL;
    spec->sudo = cursor_u32(cur) != 0;
    spec->policy = cursor_str(cur);
    spec->has_secrets = cursor_u32(cur) != 0;
    spec->public_only = cursor_u32(cur) != 0;
    spec->is_clone = cursor_u32(cur) != 0;
    spec->labels = cursor_u32(cur);
    spec->keyring = keyring_take(cur);
    spec->transferred_bytes = cursor_u64(cur);
    spec->step_mounts = take_optional(cur);
    if (cur->failed || lifetime > LIFETIME_DETACHED)
        return err_set(err, -EPROTO, "the claim is malformed");
    spec->lifetime = (enum lifetime)lifetime;
    return sandbox_spec_check(spec, err);
}
