#include "base/link_table.h"

#include <search.h>

struct first_name {
    /* With the size and the time, since a number is used again once its file has been removed. */
    int64_t identity[5];
    const char *path; /* in the table, it lies right after this struct */
};

static int compare_files(const void *a, const void *b)
{
    const struct first_name *one = a, *other = b;

    return memcmp(one->identity, other->identity, sizeof(one->identity));
}

static int compare_paths(const void *a, const void *b)
{
    const struct first_name *one = a, *other = b;

    return strcmp(one->path, other->path);
}

static void spare(void *name)
{
    (void)name;
}

void link_table_done(struct link_table *table)
{
    tdestroy(table->by_path, spare);
    tdestroy(table->by_file, free);
    *table = (struct link_table){0};
}

static void forget(struct link_table *table, struct first_name *name)
{
    tdelete(name, &table->by_path, compare_paths);
    tdelete(name, &table->by_file, compare_files);
    free(name);
}

static int remember(struct link_table *table, const struct first_name *met)
{
    const size_t path_size = strlen(met->path) + 1;
    struct first_name *name = malloc(sizeof(*name) + path_size);

    if (!name)
        return -1;
    *name = *met;
    name->path = memcpy(name + 1, met->path, path_size);
    if (tsearch(name, &table->by_file, compare_files) &&
        tsearch(name, &table->by_path, compare_paths))
        return 0;
    forget(table, name);
    return -1;
}

int link_table_meet(struct link_table *table, const char *path, const struct stat *info,
                    const char **ret_first)
{
    const struct first_name met = {
        {(int64_t)info->st_dev, (int64_t)info->st_ino, info->st_size, info->st_mtim.tv_sec,
         info->st_mtim.tv_nsec},
        path,
    };

    *ret_first = "";
    struct first_name **found = tfind(&met, &table->by_path, compare_paths);
    if (found)
        forget(table, *found);
    if (S_ISDIR(info->st_mode) || info->st_nlink < 2)
        return 0;
    found = tfind(&met, &table->by_file, compare_files);
    if (!found)
        return remember(table, &met);
    *ret_first = (*found)->path;
    return 0;
}
