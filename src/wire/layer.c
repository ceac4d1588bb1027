#include "wire/layer.h"

#include "base/walk.h"

#define NS_PER_S 1000000000

int layer_record_take(struct cursor bytes, struct layer_record *record, struct error *err)
{
    record->mode = cursor_u32(&bytes);
    record->user = cursor_u32(&bytes);
    record->group = cursor_u32(&bytes);
    uint64_t time_ns = cursor_u64(&bytes);
    record->time = (struct timespec){(time_t)(time_ns / NS_PER_S), (long)(time_ns % NS_PER_S)};
    record->length = cursor_u64(&bytes);
    record->path = cursor_str(&bytes);
    record->names = cursor_list(&bytes);
    record->attributes = cursor_list(&bytes);
    if (!cursor_finished(&bytes) || !record->names || !record->attributes || *record->path != '/')
        return err_set(err, -EINVAL, "the saved files are damaged");
    return 0;
}

void layer_record_done(struct layer_record *record)
{
    free(record->names);
    free(record->attributes);
}

struct kept_names {
    const char **sorted;
    size_t count;
};

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int prune_entry(void *context, const struct walk_entry *entry, struct error *err)
{
    const struct kept_names *kept = context;

    if (bsearch(&entry->name, kept->sorted, kept->count, sizeof(char *), compare_names))
        return 0;
    return remove_tree(entry->dir_fd, entry->name, err);
}

int layer_prune(const struct layer_record *record, int folder_fd, struct error *err)
{
    struct kept_names kept = {record->names, 0};

    while (kept.sorted[kept.count])
        kept.count++;
    qsort(kept.sorted, kept.count, sizeof(char *), compare_names);
    return walk_dir(folder_fd, prune_entry, &kept, err);
}
