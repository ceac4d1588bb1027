#include "policy/learn_paths.h"

#include "policy/rule.h"

/* Paths that begin with the same `len` bytes: a folder if those end in a slash, or else one path.
 */
struct node {
    struct path_set *set;
    const struct seen_path *paths;
    size_t count, len;
    bool is_folder;
    size_t least, most; /* bytes as one entry, and with every path listed */
};

/* With its quotes, its comma, and its share of a rule. */
static size_t cost_of(const struct path_set *set, const char *text, size_t len)
{
    size_t cost = len + 3 + howmany(set->rule_bytes, RULE_MAX_ITEMS);

    for (size_t i = 0; i < len; i++)
        cost += text[i] == '"';
    return cost;
}

size_t learn_paths_least(const struct path_set *set)
{
    return cost_of(set, "/", 1);
}

static struct node make_node(struct path_set *set, const struct seen_path *paths, size_t count,
                             size_t len, bool is_folder)
{
    struct node node = {set, paths, count, len, is_folder, cost_of(set, paths->text, len), 0};

    for (size_t i = 0; i < count; i++)
        node.most += cost_of(set, paths[i].text, paths[i].len);
    return node;
}

/* Returns how many members the folder has. */
static size_t list_members(const struct node *folder, struct node *members)
{
    const struct seen_path *end = folder->paths + folder->count;
    size_t count = 0;

    for (const struct seen_path *first = folder->paths, *next; first < end; first = next) {
        const char *slash = memchr(first->text + folder->len, '/', first->len - folder->len);
        size_t len = slash ? (size_t)(slash + 1 - first->text) : first->len;
        next = first + 1;
        while (slash && next < end && next->len >= len && memcmp(next->text, first->text, len) == 0)
            next++;
        members[count++] =
            make_node(folder->set, first, (size_t)(next - first), len, slash != NULL);
    }
    return count;
}

static int compare_needs(const void *a, const void *b)
{
    const struct node *first = a, *second = b;
    size_t one = first->most - first->least, other = second->most - second->least;

    return (one > other) - (one < other);
}

static size_t sum_least(const struct node *nodes, size_t count)
{
    size_t sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += nodes[i].least;
    return sum;
}

static size_t fit_node(const struct node *node, size_t room);

static size_t share_out(struct node *nodes, size_t count, size_t room)
{
    size_t spare = room - MIN(room, sum_least(nodes, count)), used = 0;

    qsort(nodes, count, sizeof(*nodes), compare_needs);
    for (size_t i = 0; i < count; i++) {
        size_t taken = fit_node(&nodes[i], nodes[i].least + spare / (count - i));
        if (taken == SIZE_MAX)
            return SIZE_MAX;
        spare -= taken - nodes[i].least;
        used += taken;
    }
    return used;
}

static size_t fit_node(const struct node *node, size_t room)
{
    struct path_set *set = node->set;
    bool is_given = node->paths->is_prefix && node->paths->len == node->len;

    if (node->is_folder && !is_given) {
        AUTO_FREE struct node *members = calloc(node->count, sizeof(*members));
        if (!members)
            return SIZE_MAX;
        size_t count = list_members(node, members);
        if (sum_least(members, count) <= room)
            return share_out(members, count, room);
        set->widened += node->count;
    }
    json_t *text = json_stringn(node->paths->text, node->len);
    if (json_array_append_new(node->is_folder ? set->prefixes : set->exact, text) < 0)
        return SIZE_MAX;
    return node->least;
}

/* A prefix comes before all that it covers. */
static int compare_paths(const void *a, const void *b)
{
    const struct seen_path *first = a, *second = b;
    int order = memcmp(first->text, second->text, MIN(first->len, second->len));

    if (order == 0)
        order = (first->len > second->len) - (first->len < second->len);
    return order ?: second->is_prefix - first->is_prefix;
}

size_t learn_paths_fit(struct path_set *sets, size_t count, size_t room)
{
    AUTO_FREE struct node *roots = calloc(count + 1, sizeof(*roots));
    size_t found = 0;

    if (!roots)
        return SIZE_MAX;
    for (struct path_set *set = sets; set < sets + count; set++) {
        if (set->count == 0)
            continue;
        qsort(set->paths, set->count, sizeof(*set->paths), compare_paths);
        roots[found++] = make_node(set, set->paths, set->count, 1, true);
    }
    return share_out(roots, found, room);
}
