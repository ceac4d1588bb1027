#include "api/templates.h"

#include "wire/monitor_link.h"

#define TEMPLATES_PER_OWNER 100

struct template_name templates_own_name(const struct client *client, const char *alias)
{
    bool is_default = str_equal(client->owner, DEFAULT_OWNER);
    struct template_name name;

    snprintf(name.text, sizeof(name.text), "%s%s%.*s", is_default ? "" : client->owner,
             is_default ? "" : ".", TEMPLATE_NAME_MAX + 1, alias);
    return name;
}

/* These two return 1 if they have opened it. */
static int open_if_visible(const struct client *client, const char *name, const char *owner,
                           struct image *image, struct error *err)
{
    image_close(image);
    int r = template_open(&this_host.home, name, image, err);
    if (r == -ENOENT || r == -EINVAL)
        return 0;
    if (r < 0)
        return is_shortage(-r) ? r : -EIO;
    return client->sees_all || str_equal(image->owner, owner);
}

static int find(const struct client *client, const char *alias, struct template_name *ret_name,
                struct image *image, struct error *err)
{
    *ret_name = templates_own_name(client, alias);
    int r = open_if_visible(client, ret_name->text, client->owner, image, err);
    if (r != 0)
        return r;
    snprintf(ret_name->text, sizeof(ret_name->text), "%s",
             str_equal(alias, "code-interpreter-v1") || str_equal(alias, "code-interpreter")
                 ? "python"
                 : alias);
    return open_if_visible(client, ret_name->text, "", image, err);
}

int templates_open(const struct client *client, const char *alias, struct template_name *ret_name,
                   struct image *image, struct error *err)
{
    struct error from_store;

    int r = find(client, alias, ret_name, image, err);
    if (r != 0)
        return MIN(r, 0);
    /* Another node may have built it a moment ago. */
    int pulled = storage->pull_templates(&from_store);
    r = find(client, alias, ret_name, image, err);
    if (r != 0)
        return MIN(r, 0);
    if (pulled == -ECOMM)
        return err_set(err, pulled, "%s", from_store.text);
    return err_set(err, -ENOENT,
                   "the template or snapshot '%.100s' was not found; "
                   "'cloche template ls' lists the templates",
                   alias);
}

int templates_find_own(const struct client *client, const char *alias, int64_t *ret_named_ms,
                       struct error *err)
{
    const struct template_name name = templates_own_name(client, alias);

    int r = template_date(&this_host.home, name.text, ret_named_ms, err);
    if (r == -ENOENT || r == -EINVAL)
        return 0;
    return r < 0 ? -EIO : 1;
}

static size_t count_own(const struct client *client)
{
    json_auto_t *names = json_array();
    struct error ignored;
    size_t count = 0;

    template_list(&this_host.home, names, &ignored);
    for (size_t i = 0; i < json_array_size(names); i++) {
        AUTO_IMAGE(image);
        count += template_open(&this_host.home, json_string_value(json_array_get(names, i)), &image,
                               &ignored) == 0 &&
                 str_equal(image.owner, client->owner);
    }
    return count;
}

int templates_check_free(const struct client *client, const char *alias, struct error *err)
{
    const struct template_name name = templates_own_name(client, alias);
    AUTO_RECORD(snapshot);
    AUTO_IMAGE(image);

    if (!is_plain_name(alias) || template_check_name(name.text, err) < 0)
        return err_set(err, -EINVAL,
                       "a template's name has lower-case letters, digits, - and _, no tag, and "
                       "with its owner's at most %d of them",
                       TEMPLATE_NAME_MAX - 1);
    int r = storage->load_snapshot(client->owner, alias, &snapshot, err);
    if (r < 0)
        return r;
    if (record_exists(&snapshot))
        return err_set(err, -EBUSY, "a snapshot is named '%s'; delete it, or choose another name",
                       alias);
    r = template_open(&this_host.home, name.text, &image, err);
    if (r == 0 && str_equal(image.owner, client->owner))
        return 0;
    if (r != -ENOENT || template_is_our_own(name.text) || str_starts(name.text, "code-interpreter"))
        return err_set(err, -EPERM, "'%s' is one of the operator's templates; choose another name",
                       alias);
    if (count_own(client) >= TEMPLATES_PER_OWNER)
        return err_set(err, -EAGAIN, "a key may have %d templates; delete one",
                       TEMPLATES_PER_OWNER);
    return 0;
}

int templates_describe(struct client *client, struct error *err)
{
    struct template_name name;
    AUTO_IMAGE(image);

    int r = templates_open(client, client->id, &name, &image, err);
    if (r < 0)
        return r;
    return client_answer(
        client, 200, json_pack("{s:s, s:b}", "templateID", client->id, "public", !*image.owner));
}

int templates_delete(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};
    struct template_name name;
    AUTO_IMAGE(image);

    int r = templates_open(client, client->id, &name, &image, err);
    if (r == -ENOENT || (r == 0 && !*image.owner))
        return err_set(err, -ENOENT, "the snapshot or template %s was not found among this key's",
                       client->id);
    if (r < 0)
        return r;
    buffer_put_str(&body, name.text);
    r = monitor_ask(MONITOR_TEMPLATE_REMOVE, &body, NULL, err);
    if (r < 0)
        return r;
    return client_answer(client, 204, NULL);
}

int templates_refuse_tags(struct client *client, struct error *err)
{
    (void)client;
    return err_set(err, -ENOSYS,
                   "Cloche's templates have no tags; to delete one that is named 'tags', give its "
                   "name as 'tags:default'");
}
