#include "gateway/client.h"

#include "gateway/node_request.h"
#include "net/connections.h"
#include "net/forward.h"

#define ANSWER_MAX_BYTES (64 * MIB)
#define PATIENCE_MS 30000

void client_init(struct client *client)
{
    *client = (struct client){0};
    for (size_t i = 0; i < CLIENT_LINKS; i++)
        client->nodes[i].link.fd = -1;
}

void client_done(struct client *client)
{
    for (size_t i = 0; i < CLIENT_LINKS; i++)
        http_link_done(&client->nodes[i].link);
    buffer_done(&client->body);
}

static int reach(struct client *client, const struct node_address *address,
                 struct http_link **ret_link, struct error *err)
{
    struct node_link *node = NULL;

    for (size_t i = 0; i < CLIENT_LINKS; i++)
        node = str_equal(client->nodes[i].address.text, address->text) ? &client->nodes[i] : node;
    if (node && node->link.fd >= 0 && !node->link.failed && !node->link.in_body &&
        !http_link_is_stirred(&node->link)) {
        *ret_link = &node->link;
        return 0;
    }
    node = node ?: &client->nodes[client->turn++ % CLIENT_LINKS];
    *ret_link = &node->link;
    http_link_done(&node->link);
    node->address = *address;
    return fleet_connect(address, &node->link, err) < 0 ? -EHOSTDOWN : 0;
}

static bool is_hopeless(const struct http_link *link)
{
    return fleet_is_down(&((const struct node_link *)link)->address);
}

int client_ask(struct client *client, const struct node_address *node, const char *target,
               const char *headers, json_t **ret_answer, struct error *err)
{
    struct http_link *link;

    /* A node may close a connection that was idle just as it is used again. */
    for (int tries = 1;; tries++) {
        int r = reach(client, node, &link, err);
        if (r < 0)
            return r;
        r = node_request_ask(link, target, headers, is_hopeless, ret_answer, err);
        if (r != -EHOSTDOWN || tries == 2)
            return r;
    }
}

static bool is_safe_to_repeat(const struct http_head *request)
{
    static const char *const actions[] = {"/connect", "/resume", "/timeout", "/pause"};
    const char *path = request->text;
    const char *last = memrchr(path, '/', strcspn(path, "?"));

    for (size_t i = 0; last && i < ARRAY_LEN(actions); i++) {
        if (http_path_is(last, actions[i]))
            return true;
    }
    return !str_equal(request->method, "POST");
}

static int explain_silence(const struct client *client, struct error *err)
{
    if (is_safe_to_repeat(&client->link.reader.head))
        return err_set(err, -ECOMM, "the node broke off without an answer; try again");
    return err_set(err, -EINPROGRESS,
                   "the node broke off without an answer, and may have done what was asked; look "
                   "before you ask again");
}

int client_send(struct client *client, const struct node_address *node, struct http_link **ret_link,
                struct error *err)
{
    bool sent = false;

    /* A body that streams comes at the pace of a client that nobody has checked yet. */
    if (client->can_repeat) {
        int r = connections_claim(client->party, client->is_visitor, err);
        if (r < 0)
            return r;
    }
    int r = reach(client, node, ret_link, err);
    if (r < 0)
        return r;
    if (!forward_request(&client->link, *ret_link, client->can_repeat ? &client->body : NULL,
                         &(struct witness){0}, &sent))
        return explain_silence(client, err);
    (*ret_link)->failed |= !sent;
    connections_claim(client->party, client->is_visitor, err); /* too late to refuse */
    return 0;
}

void client_relay(struct client *client, struct http_link *link)
{
    forward_response(&client->link, link, &(struct witness){0}, !link->failed);
}

int client_read(struct http_link *link, json_t **ret_json, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    link->timeout_ms = PATIENCE_MS;
    if (http_link_read_all(link, &text, ANSWER_MAX_BYTES) < 0)
        return err_set(err, -ECOMM, "a node broke off its answer; try again");
    link->failed |= !link->reader.head.keep_alive;
    *ret_json = json_loadb((char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
    return 0;
}
