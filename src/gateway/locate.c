#include "gateway/locate.h"

#include "wire/node.h"

#include <pthread.h>

#define HINTS 16384
#define MAX_QUESTIONS 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Where the sandboxes that have moved were last found. */
static struct hint {
    char id[ID_DIGITS + 1];
    struct node_address node;
} hints[HINTS];

static struct hint *hint_for(const char *id)
{
    return &hints[strtoul(id + ID_DIGITS - 6, NULL, 16) % HINTS];
}

struct search {
    json_t *dead, *asked, *refused; /* addresses, as keys */
    struct node_address next;
    bool takes;
};

/* Returns whether there is one that is in neither set. */
static bool choose(struct search *search, const json_t *addresses, const json_t *excluded)
{
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const struct node_address address = node_address_at(addresses, i);
        if (!json_object_get(search->dead, address.text) &&
            !json_object_get(excluded, address.text)) {
            search->next = address;
            return true;
        }
    }
    return false;
}

/* Any node can look in the store. */
static int choose_any(struct search *search, bool takes, struct error *err)
{
    json_auto_t *nodes = fleet_by_room(NULL);

    search->takes = takes;
    if (choose(search, nodes, takes ? search->refused : NULL))
        return 0;
    if (json_object_size(search->refused) > 0)
        return err_set(err, -EAGAIN,
                       "every node has " AT_CAPACITY
                       " sandboxes, and none can resume this one; try again");
    return err_set(err, -ECOMM, NO_NODE);
}

static int choose_first(struct search *search, const char *id, struct error *err)
{
    json_auto_t *makers = fleet_by_prefix(id);

    pthread_mutex_lock(&lock);
    const struct hint hint = *hint_for(id);
    pthread_mutex_unlock(&lock);
    search->next = hint.node;
    if (str_equal(hint.id, id) || choose(search, makers, NULL))
        return 0;
    return choose_any(search, false, err);
}

/* Returns 1 if the search is over, and 0 with the next node to ask. */
static int follow(struct search *search, const char *id, const json_t *answer, struct error *err)
{
    const char *where = json_get_text(answer, "where", "");
    const json_t *addresses = json_object_get(answer, "addresses");
    bool is_held = str_equal(where, "elsewhere"), has_dead = false;

    json_object_set_new(search->takes ? search->refused : search->asked, search->next.text,
                        json_true());
    if (str_equal(where, "here"))
        return 1;
    if (str_equal(where, "store"))
        return choose_any(search, true, err);
    search->takes = false;
    if (choose(search, addresses, is_held ? NULL : search->asked))
        return 0;
    for (size_t i = 0; i < json_array_size(addresses); i++)
        has_dead |= json_object_get(search->dead, node_address_at(addresses, i).text) != NULL;
    if (!is_held && !has_dead)
        return 1;
    /* The SDKs know a sandbox that has ended by its first words. */
    return err_set(err, -ESRCH,
                   "The sandbox %s was not found: it was lost with its node, which does not answer",
                   id);
}

/* Returns as follow() does. */
static int ask_next(struct client *client, struct search *search, const char *id, struct error *err)
{
    char target[sizeof(NODE_SANDBOXES "?take=1") + ID_DIGITS];
    json_auto_t *answer = NULL;

    snprintf(target, sizeof(target), NODE_SANDBOXES "%s%s", id, search->takes ? "?take=1" : "");
    int r = client_ask(client, &search->next, target, "", &answer, err);
    if (r == -EHOSTDOWN) { /* it may have handed the sandbox on before it went */
        json_object_set_new(search->dead, search->next.text, json_true());
        return choose_any(search, false, err);
    }
    if (r < 0)
        return r == -EREMOTEIO ? -ECOMM : r;

    const char *owner = json_get_text(answer, "owner", NULL);
    if (owner)
        snprintf(client->party, sizeof(client->party), "%s", owner);
    return follow(search, id, answer, err);
}

static void keep_hint(const char *id, const struct node_address *node)
{
    pthread_mutex_lock(&lock);
    hint_for(id)->node = *node;
    snprintf(hint_for(id)->id, ID_DIGITS + 1, "%s", id);
    pthread_mutex_unlock(&lock);
}

static int find(struct client *client, struct search *search, const char *id, struct error *err)
{
    /* Any node can say that this is no id. */
    if (strlen(id) != ID_DIGITS || id[strspn(id, "0123456789abcdef")])
        return choose_any(search, false, err);

    int r = choose_first(search, id, err);
    if (r < 0)
        return r;
    for (int asked = 0; asked < MAX_QUESTIONS; asked++) {
        r = ask_next(client, search, id, err);
        if (r > 0 && asked > 0)
            keep_hint(id, &search->next);
        if (r != 0)
            return MIN(r, 0);
    }
    return err_set(err, -ECOMM, "the sandbox keeps moving; try again");
}

int locate_sandbox(struct client *client, const char *id, struct node_address *ret_node,
                   struct error *err)
{
    json_auto_t *dead = json_object();
    json_auto_t *asked = json_object();
    json_auto_t *refused = json_object();
    struct search search = {dead, asked, refused, {""}, false};

    int r = find(client, &search, id, err);
    if (r < 0)
        return r;
    *ret_node = search.next;
    return 0;
}

int locate_signer(struct client *client, char id[ID_DIGITS + 1], struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    AUTO_FREE char *signature = http_query(request->text, "signature");
    const char *token = http_get(request, ACCESS_TOKEN_HEADER);
    AUTO_BUFFER struct buffer header = {0};
    json_auto_t *nodes = fleet_by_room(NULL);

    buffer_printf(&header, NODE_SIGNED_HEADER ": %s %s\r\n", request->method, request->text);
    if (token)
        buffer_printf(&header, ACCESS_TOKEN_HEADER ": %s\r\n", token);
    for (size_t i = 0; (signature || token) && buffer_text(&header) && i < json_array_size(nodes);
         i++) {
        const struct node_address node = node_address_at(nodes, i);
        json_auto_t *answer = NULL;
        if (client_ask(client, &node, NODE_SIGNER, (char *)header.data, &answer, err) < 0)
            continue;
        snprintf(id, ID_DIGITS + 1, "%s", json_get_text(answer, "sandboxID", ""));
        return 0;
    }
    return destination_refuse_unknown(request, err);
}
