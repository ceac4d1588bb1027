#include "gateway/merge.h"

#include "base/clock.h"
#include "wire/node.h"

#include <inttypes.h>

#define POOLS "/cloche/v1/pools"
#define PAGE_MAX 100 /* as a node's */

static const struct list_form forms[] = {
    {"/v2/sandboxes", "startedAt", "sandboxID", PAGE_MAX, true},
    {"/sandboxes", "startedAt", "sandboxID", 0, true},
    {"/snapshots", "createdAt", "snapshotID", PAGE_MAX, false},
    {"/cloche/v1/sandboxes", "startedAt", "sandboxID", NODE_OVERVIEW_PAGE_MAX, false},
    {"/sandboxes/metrics", NULL, NULL, 0, false},
    {POOLS, NULL, NULL, 0, false},
    {"/cloche/v1/tasks", NULL, NULL, 0, false},
    {"/cloche/v1/approvals", NULL, NULL, 0, false},
};

const struct list_form *merge_form(const char *target)
{
    for (size_t i = 0; i < ARRAY_LEN(forms); i++) {
        if (http_path_is(target, forms[i].path))
            return &forms[i];
    }
    return NULL;
}

/* Newest first. The dates all have one form, so their text sorts as they do. */
static int compare_items(const void *a, const void *b, void *context)
{
    const json_t *first = *(json_t *const *)a, *second = *(json_t *const *)b;
    const struct list_form *form = context;

    int order =
        strcmp(json_get_text(second, form->date_key, ""), json_get_text(first, form->date_key, ""));
    if (order != 0)
        return order;
    return strcmp(json_get_text(second, form->id_key, ""), json_get_text(first, form->id_key, ""));
}

/* Each node has sent its own first page after the token, so the first of them all are among these.
 */
static int send_page(struct client *client, const struct list_form *form, const json_t *items,
                     bool has_more, struct error *err)
{
    AUTO_FREE char *order = http_query(client->link.reader.head.text, "order");
    AUTO_FREE char *wanted = http_query(client->link.reader.head.text, "limit");
    size_t count = json_array_size(items),
           limit = MIN(wanted && form->page_max ? strtoul(wanted, NULL, 10) : SIZE_MAX,
                       form->page_max ?: count);
    bool ascends = form->has_order && order && str_equal(order, "asc");
    AUTO_FREE json_t **sorted = calloc(count + 1, sizeof(json_t *));
    json_auto_t *seen = json_object(); /* one that is on the move may be in two parts */
    json_t *page = json_array(), *last = NULL;
    char header[200] = "";
    int64_t date_ms = 0;

    for (size_t i = 0; sorted && i < count; i++)
        sorted[i] = json_array_get(items, i);
    if (sorted)
        qsort_r(sorted, count, sizeof(json_t *), compare_items, (void *)form);
    for (size_t i = 0; sorted && i < count; i++) {
        json_t *item = sorted[ascends ? count - 1 - i : i];
        const char *id = json_get_text(item, form->id_key, "");
        if (json_object_get(seen, id))
            continue;
        json_object_set_new(seen, id, json_true());
        has_more |= json_array_size(page) == limit;
        if (json_array_size(page) < limit)
            json_array_append(page, last = item);
    }
    if (has_more && last && clock_parse(json_get_text(last, form->date_key, ""), &date_ms))
        snprintf(header, sizeof(header), "X-Next-Token: %" PRId64 "_%.63s\r\n", date_ms,
                 json_get_text(last, form->id_key, ""));
    if (!sorted) {
        json_decref(page);
        return err_set(err, -ENOMEM, "out of memory");
    }
    http_link_answer(&client->link, 200, page, header);
    return 0;
}

/* Makes one of the pools that have the same template and tier. */
static json_t *add_up_pools(const json_t *pools)
{
    json_auto_t *by_name = json_object();
    json_t *sums = json_array();

    for (size_t i = 0; i < json_array_size(pools); i++) {
        json_t *pool = json_array_get(pools, i);
        char name[512];

        snprintf(name, sizeof(name), "%s %s", json_get_text(pool, "isolation", ""),
                 json_get_text(pool, "template", ""));
        json_t *sum = json_object_get(by_name, name);
        if (!sum) {
            json_object_set(by_name, name, pool);
            json_array_append(sums, pool);
            continue;
        }
        json_object_update_new(
            sum, json_pack("{s:I, s:I}", "ready",
                           json_get_int(sum, "ready") + json_get_int(pool, "ready"), "size",
                           json_get_int(sum, "size") + json_get_int(pool, "size")));
    }
    return sums;
}

int merge_lists(struct client *client, const struct list_form *form, struct error *err)
{
    struct http_head *request = &client->link.reader.head;
    json_auto_t *nodes = fleet_by_key("");
    json_auto_t *items = json_array();
    bool has_more = false, has_answer = false;

    http_set(request, NODE_REMOTE_HEADER, "1");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const struct node_address node = node_address_at(nodes, i);
        json_auto_t *part = NULL;
        struct http_link *link;
        int r = client_send(client, &node, &link, err);
        if (r == -EHOSTDOWN)
            continue;
        if (r < 0)
            return r;
        if (link->reader.head.status != 200) {
            client_relay(client, link);
            return 0;
        }
        has_more |= http_get(&link->reader.head, "X-Next-Token") != NULL;
        r = client_read(link, &part, err);
        if (r < 0)
            return r;
        if (json_is_object(part) && !has_answer) {
            json_decref(items);
            items = json_object();
        }
        if (json_is_object(items))
            json_object_update_recursive(items, part);
        else
            json_array_extend(items, part);
        has_answer = true;
        http_remove(request, NODE_REMOTE_HEADER);
    }
    if (!has_answer)
        return err_set(err, -ECOMM, NO_NODE);
    if (form->date_key)
        return send_page(client, form, items, has_more, err);
    json_t *all = str_equal(form->path, POOLS) ? add_up_pools(items) : json_incref(items);
    http_link_answer(&client->link, 200, all, "");
    return 0;
}
