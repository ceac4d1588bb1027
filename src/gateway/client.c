#include "gateway/client.h"

#include "gateway/node_request.h"
#include "net/connections.h"
#include "net/forward.h"

#define ANSWER_MAX_BYTES (64 * MIB)
#define PATIENCE_MS 30000

void visit_init(struct visit *visit)
{
    *visit = (struct visit){0};
    for (size_t i = 0; i < VISIT_LINKS; i++)
        visit->nodes[i].link.fd = -1;
}

void visit_done(struct visit *visit)
{
    for (size_t i = 0; i < VISIT_LINKS; i++)
        http_link_done(&visit->nodes[i].link);
    buffer_done(&visit->body);
}

static int reach(struct visit *visit, const struct node_address *address,
                 struct http_link **ret_link, struct error *err)
{
    struct node_link *node = NULL;

    for (size_t i = 0; i < VISIT_LINKS; i++)
        node = str_equal(visit->nodes[i].address.text, address->text) ? &visit->nodes[i] : node;
    if (node && node->link.fd >= 0 && !node->link.failed && !node->link.in_body &&
        !http_link_is_stirred(&node->link)) {
        *ret_link = &node->link;
        return 0;
    }
    node = node ?: &visit->nodes[visit->turn++ % VISIT_LINKS];
    *ret_link = &node->link;
    http_link_done(&node->link);
    node->address = *address;
    return fleet_connect(address, &node->link, err) < 0 ? -EHOSTDOWN : 0;
}

static bool is_hopeless(const struct http_link *link)
{
    return fleet_is_down(&((const struct node_link *)link)->address);
}

int visit_ask(struct visit *visit, const struct node_address *node, const char *target,
              const char *headers, json_t **ret_answer, struct error *err)
{
    struct http_link *link;

    /* A node may close a connection that was idle just as it is used again. */
    for (int tries = 1;; tries++) {
        int r = reach(visit, node, &link, err);
        if (r < 0)
            return r;
        r = question_ask(link, target, headers, is_hopeless, ret_answer, err);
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

static int explain_silence(const struct visit *visit, struct error *err)
{
    if (is_safe_to_repeat(&visit->link.reader.head))
        return err_set(err, -ECOMM, "the node broke off without an answer; try again");
    return err_set(err, -EINPROGRESS,
                   "the node broke off without an answer, and may have done what was asked; look "
                   "before you ask again");
}

int visit_send(struct visit *visit, const struct node_address *node, struct http_link **ret_link,
               struct error *err)
{
    bool sent = false;

    /* A body that streams comes at the pace of a client that nobody has checked yet. */
    int r = visit->can_repeat ? connections_claim(visit->party, visit->is_visitor, err) : 0;
    if (r == 0)
        r = reach(visit, node, ret_link, err);
    if (r < 0)
        return r;
    if (!forward_request(&visit->link, *ret_link, visit->can_repeat ? &visit->body : NULL,
                         &(struct witness){0}, &sent))
        return explain_silence(visit, err);
    (*ret_link)->failed |= !sent;
    connections_claim(visit->party, visit->is_visitor, err); /* too late to refuse */
    return 0;
}

void visit_relay(struct visit *visit, struct http_link *link)
{
    forward_response(&visit->link, link, &(struct witness){0}, !link->failed);
}

int visit_read(struct http_link *link, json_t **ret_json, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    link->timeout_ms = PATIENCE_MS;
    if (http_link_read_all(link, &text, ANSWER_MAX_BYTES) < 0)
        return err_set(err, -ECOMM, "a node broke off its answer; try again");
    link->failed |= !link->reader.head.keep_alive;
    *ret_json = json_loadb((char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
    return 0;
}
