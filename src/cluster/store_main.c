/* cloche-store FILE ACTION [NAME]: see cluster/store_spawn.h. A failure's reason is its standard
 * output. */
#include "base/clock.h"
#include "base/text.h"
#include "cluster/archive.h"
#include "cluster/catalog.h"
#include "cluster/saved_transfer.h"
#include "jail/jail.h"

#include <signal.h>

/* What is younger may be on its way in, or about to be needed. */
#define SPARED_MS (INT64_C(24) * 3600 * 1000)

static int note_needs(const struct cluster *cluster, const char *key, json_t *needed,
                      struct error *err)
{
    json_auto_t *document = NULL;

    if (!str_starts(key, "templates/") && !str_starts(key, "sandboxes/") &&
        !str_starts(key, "snapshots/"))
        return 0;
    int r = s3_load(cluster, key, &document, NULL, err);
    return r == -ENOENT ? 0 : r ?: saved_transfer_list(cluster, json_object_get(document, "record") ?: document, needed, err);
}

static bool is_garbage(const json_t *objects, const json_t *needed, const char *key)
{
    const struct s3_key archive = s3_key("%.*s", (int)(basename(key) - key) - 1, key);
    const json_t *index = json_object_get(objects, s3_key("%s" ARCHIVE_INDEX, archive.text).text);
    int64_t latest_ms = MAX(json_get_int(index, "modified_ms"),
                            json_get_int(json_object_get(objects, key), "modified_ms"));
    bool is_in_archive = str_starts(key, "images/") || str_starts(key, "kits/") ||
                         str_starts(key, "saved/") || str_starts(key, "files/");

    return is_in_archive && !json_object_get(needed, archive.text) &&
           latest_ms < clock_date_ms() - SPARED_MS;
}

static int collect(const struct cluster *cluster, struct error *err)
{
    json_auto_t *objects = json_object();
    json_auto_t *needed = json_object();
    size_t count = 0;
    const char *key;
    json_t *facts;

    int r = s3_list(cluster, "", objects, err);
    json_object_foreach (objects, key, facts)
        r = r ?: note_needs(cluster, key, needed, err);
    /* The indexes go first, so that half an archive is never taken for a whole one. */
    for (int indexes = 1; indexes >= 0; indexes--) {
        json_object_foreach (objects, key, facts) {
            if (r < 0 || str_equal(basename(key), &ARCHIVE_INDEX[1]) != indexes ||
                !is_garbage(objects, needed, key))
                continue;
            r = s3_delete(cluster, key, err);
            count++;
        }
    }
    if (r == 0)
        say("objects removed from the store: %zu", count);
    return r;
}

static int act(const char *file, const char *action, const char *name, struct error *err)
{
    static struct cluster cluster;
    AUTO_HOME struct home home = {.fd = -1};

    int r = cluster_load(file, CLUSTER_TOOL, &cluster, err);
    if (r < 0 || str_equal(action, "gc") || str_equal(action, "rm"))
        return r ?: *action == 'g' ? collect(&cluster, err) : catalog_remove(&cluster, name, err);
    r = jail_prepare(err) ?: home_open(&home, err);
    return r
               ?: str_equal(action, "push") ? catalog_push(&cluster, &home, name, err)
                                            : catalog_pull(&cluster, &home, err);
}

int main(int argc, char **argv)
{
    struct error err;

    if (argc < 3) {
        fprintf(stderr, "This program is started by cloche.\n");
        return EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    int r = act(argv[1], argv[2], argv[3] ?: "", &err);
    if (r < 0)
        fputs(err.text, stdout);
    return r < 0;
}
