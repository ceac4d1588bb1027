#include "run/mounts_seal.h"

#include "base/io.h"
#include "egress/seal.h"
#include "wire/node.h"

/* u32 version, str node or "", and the folders as a spec has them. */
#define DOCUMENT_VERSION 1

struct node_name {
    char text[NODE_NAME_DIGITS + 1];
};

/* A cluster's nodes have one key, but the same path is another folder on each. */
static struct node_name own_node(const struct home *home)
{
    struct node_name name;

    if (read_text_at(home->fd, NODE_NAME_FILE, name.text, sizeof(name.text)) < 0)
        *name.text = '\0';
    return name;
}

int mounts_seal(const struct home *home, const struct sandbox_spec *spec, char **ret_text,
                struct error *err)
{
    AUTO_BUFFER struct buffer document = {0};

    buffer_put_u32(&document, DOCUMENT_VERSION);
    buffer_put_str(&document, own_node(home).text);
    sandbox_folders_put(&document, spec);
    return seal_make(home, SEAL_FOR_MOUNTS, "", &document, ret_text, err);
}

int mounts_unseal(const struct home *home, struct sandbox_spec *spec, struct buffer *document,
                  struct error *err)
{
    int r = seal_open(home, SEAL_FOR_MOUNTS, "", spec->sealed_mounts, document, err);
    if (r < 0)
        return err_wrap(err, -EPERM, "read the sandbox's mounts");
    struct cursor fields = cursor_over(document->data, document->len);
    uint32_t version = cursor_u32(&fields);
    if (version != DOCUMENT_VERSION)
        return err_set(err, -ENOTSUP, "its mounts are of version %u, which needs a later release",
                       version);
    const char *node = cursor_str(&fields);
    sandbox_folders_take(&fields, spec);
    if (!cursor_finished(&fields))
        return err_set(err, -EBADMSG, "the sandbox's mounts are damaged");
    if (*node && !str_equal(node, own_node(home).text))
        return err_set(err, -EPERM, "it has mounts of the node %s, and can run only there", node);
    spec->sealed_mounts = NULL;
    spec->copies_folders |= !spec->tier->shares_folders;
    return 0;
}
