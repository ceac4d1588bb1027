#include "gateway/fleet.h"

#include "base/clock.h"
#include "base/digest.h"
#include "base/text.h"
#include "base/thread.h"
#include "gateway/node_request.h"
#include "wire/node.h"

#define ASK_EVERY_US 500000
#define ANSWER_MS 5000
#define FORGET_AFTER_MS 60000 /* of being neither listed nor there */
#define COLD_START_COST 2     /* in sandboxes: a warm pool wins between nodes about as full */

struct node {
    struct node_address address; /* empty in a free slot */
    bool is_listed, is_down;
    json_t *load; /* its latest report, or NULL */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct node nodes[FLEET_MAX];
static SSL_CTX *tls;

#define EACH_NODE(node) for (struct node * (node) = nodes; (node) < nodes + FLEET_MAX; (node)++)

int fleet_init(const struct cluster *cluster, struct error *err)
{
    return tls_context(&cluster->own, false, &tls, err);
}

struct node_address node_address_at(const json_t *addresses, size_t index)
{
    struct node_address address;

    snprintf(address.text, sizeof(address.text), "%s", json_text_at(addresses, index));
    return address;
}

/* The caller has the lock. "" finds a free slot. */
static struct node *find(const char *address)
{
    EACH_NODE (node) {
        if (str_equal(node->address.text, address))
            return node;
    }
    return NULL;
}

static int dial(const struct node_address *address, struct http_link *link, struct error *err)
{
    struct endpoint endpoint;
    char url[sizeof("https://") + sizeof(*address)];

    snprintf(url, sizeof(url), "https://%s", address->text);
    int r = endpoint_parse(url, &endpoint, err);
    if (r < 0)
        return r;
    endpoint.tls = tls;
    return endpoint_connect(&endpoint, TLS_NODE_NAME, link, err);
}

static int ask_load(const struct node_address *address, struct http_link *link, json_t **ret_load,
                    struct error *err)
{
    if (link->fd < 0) {
        int r = dial(address, link, err);
        if (r < 0)
            return r;
    }
    link->deadline_ms = clock_ms() + ANSWER_MS;
    return node_request_ask(link, NODE_LOAD, "", NULL, ret_load, err);
}

static void *watch(void *argument)
{
    AUTO(http_link_done) struct http_link link = {.fd = -1};
    struct node *node = argument;
    const struct node_address address = node->address;
    uint64_t heard_ms = clock_ms();
    struct error err;

    for (bool is_kept = true; is_kept; usleep(ASK_EVERY_US)) {
        json_t *load = NULL;
        int r = ask_load(&address, &link, &load, &err);
        heard_ms = r == 0 ? clock_ms() : heard_ms;

        pthread_mutex_lock(&lock);
        bool has_changed = (r < 0) != node->is_down || (r == 0 && !node->load);
        json_decref(node->load);
        node->load = load;
        node->is_down = r < 0;
        is_kept = node->is_listed || clock_ms() < heard_ms + FORGET_AFTER_MS;
        if (!is_kept)
            *node = (struct node){0};
        pthread_mutex_unlock(&lock);
        if (has_changed)
            say("the node at %s %s%s", address.text, r < 0 ? "does not answer: " : "answers",
                r < 0 ? err.text : "");
    }
    return NULL;
}

/* The caller has the lock. */
static struct node *find_or_add(const struct node_address *address)
{
    struct node *node = *address->text ? find(address->text) : NULL;

    if (node || !*address->text || !(node = find("")))
        return node;
    node->address = *address;
    if (!thread_start(watch, node))
        *node = (struct node){0};
    return *node->address.text ? node : NULL;
}

void fleet_follow(const json_t *addresses)
{
    pthread_mutex_lock(&lock);
    EACH_NODE (node)
        node->is_listed = false;
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const struct node_address address = node_address_at(addresses, i);
        struct node *node = find_or_add(&address);
        if (node)
            node->is_listed = true;
    }
    pthread_mutex_unlock(&lock);
}

void fleet_await_first_reports(void)
{
    for (bool is_due = true; is_due; usleep(ASK_EVERY_US / 50)) {
        is_due = false;
        pthread_mutex_lock(&lock);
        EACH_NODE (node)
            is_due |= node->is_listed && !node->load && !node->is_down;
        pthread_mutex_unlock(&lock);
    }
}

bool fleet_is_down(const struct node_address *address)
{
    pthread_mutex_lock(&lock);
    const struct node *node = find_or_add(address);
    bool is_down = !node || node->is_down;
    pthread_mutex_unlock(&lock);
    return is_down;
}

int fleet_connect(const struct node_address *address, struct http_link *link, struct error *err)
{
    if (fleet_is_down(address))
        return err_set(err, -EHOSTDOWN, "the node at %s does not answer", address->text);
    return dial(address, link, err);
}

struct rank {
    double value; /* the lowest goes first; one that is negative is left out */
    const struct node *node;
};

static int compare_ranks(const void *a, const void *b)
{
    const struct rank *first = a, *second = b;

    return (first->value > second->value) - (first->value < second->value);
}

static json_t *sort_by(double (*rank)(const struct node *node, const char *key), const char *key)
{
    struct rank ranks[FLEET_MAX];
    json_t *addresses = json_array();
    size_t count = 0;

    pthread_mutex_lock(&lock);
    EACH_NODE (node) {
        ranks[count] = (struct rank){node->load ? rank(node, key) : -1, node};
        count += ranks[count].value >= 0;
    }
    qsort(ranks, count, sizeof(*ranks), compare_ranks);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(addresses, json_string(ranks[i].node->address.text));
    pthread_mutex_unlock(&lock);
    return addresses;
}

static double rank_by_prefix(const struct node *node, const char *id)
{
    return strncmp(json_get_text(node->load, "name", ""), id, NODE_PREFIX_DIGITS) == 0 ? 0 : -1;
}

json_t *fleet_by_prefix(const char *sandbox_id)
{
    return sort_by(rank_by_prefix, sandbox_id);
}

static bool takes_more(const struct node *node)
{
    return node->is_listed && json_is_true(json_object_get(node->load, "has_room"));
}

/* How full it would be. One that takes no more comes last, and can at least say why. */
static double rank_by_room(const struct node *node, const char *template)
{
    bool is_cold = template && json_get_int(json_object_get(node->load, "pools"), template) <= 0;
    json_int_t count = json_get_int(node->load, "running") + 1 + (is_cold ? COLD_START_COST : 0);

    return (double)count / (double)MAX(json_get_int(node->load, "capacity"), 1) +
           (takes_more(node) ? 0 : 1e6);
}

json_t *fleet_by_room(const char *template)
{
    return sort_by(rank_by_room, template);
}

static double rank_by_key(const struct node *node, const char *key)
{
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, json_get_text(node->load, "name", ""));
    digest_add_str(&digest, key);
    struct digest_hex hash = digest_finish(&digest);
    hash.text[8] = '\0';
    return (double)strtoul(hash.text, NULL, 16) + (node->is_listed ? 0 : 1e10);
}

json_t *fleet_by_key(const char *key)
{
    return sort_by(rank_by_key, key);
}

void fleet_note_placed(const struct node_address *address, const char *template)
{
    pthread_mutex_lock(&lock);
    const struct node *node = find(address->text);
    json_t *running = json_object_get(node ? node->load : NULL, "running"),
           *ready = json_object_get(json_object_get(node ? node->load : NULL, "pools"), template);
    json_integer_set(running, json_integer_value(running) + 1);
    json_integer_set(ready, json_integer_value(ready) - 1);
    pthread_mutex_unlock(&lock);
}

void fleet_put_metrics(struct buffer *out)
{
    unsigned counts[2] = {0, 0};

    pthread_mutex_lock(&lock);
    EACH_NODE (node)
        counts[node->load != NULL] += node->is_listed;
    pthread_mutex_unlock(&lock);
    buffer_printf(
        out,
        "# HELP cloche_gateway_nodes The nodes that Nomad lists.\n"
        "# TYPE cloche_gateway_nodes gauge\n"
        "cloche_gateway_nodes{state=\"up\"} %u\ncloche_gateway_nodes{state=\"down\"} %u\n",
        counts[1], counts[0]);
}
