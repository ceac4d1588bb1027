/* cloche-store ACTION [WORD...]: see cluster/store_spawn.h. Its standard input is a socket to
 * cloche-s3. A failure's reason is its standard output, and the errno is its exit status. */
#include "audit/signing.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "cluster/archive.h"
#include "cluster/catalog.h"
#include "cluster/catalog_names.h"
#include "cluster/document.h"
#include "cluster/saved_transfer.h"
#include "egress/authority_file.h"
#include "jail/jail.h"

#include <signal.h>

/* What is younger may be on its way in, or about to be needed. */
#define SPARED_MS (INT64_C(24) * 3600 * 1000)
#define SECRET_MAX_BYTES (16 * KIB)

static const struct cluster cluster = {.store_fd = STDIN_FILENO};
static struct home home = {.fd = -1};

static int note_needs(const char *key, json_t *needed, struct error *err)
{
    json_auto_t *document = NULL;

    if (!str_starts(key, "templates/") && !str_starts(key, "sandboxes/") &&
        !str_starts(key, "snapshots/"))
        return 0;
    int r = document_load(&cluster, key, &document, err);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    if (json_object_get(document, CATALOG_TABLE))
        return catalog_note_needs(document, needed, err);
    const json_t *record = json_object_get(document, "record");
    return saved_transfer_list(&cluster, record ?: document, needed, err);
}

static bool is_garbage(const json_t *objects, const json_t *needed, const char *key)
{
    const struct s3_key archive = s3_key("%.*s", (int)(basename(key) - key) - 1, key);
    const json_t *index = json_object_get(objects, s3_key("%s" ARCHIVE_INDEX, archive.text).text);
    int64_t latest_ms = MAX(json_get_int(index, "modified_ms"),
                            json_get_int(json_object_get(objects, key), "modified_ms"));
    bool is_in_archive = str_starts(key, "images/") || str_starts(key, STACK_FOLDER "/") ||
                         str_starts(key, "kits/") || str_starts(key, "saved/") ||
                         str_starts(key, "files/");

    return is_in_archive && !json_object_get(needed, archive.text) &&
           latest_ms < clock_date_ms() - SPARED_MS;
}

static int collect(char **words, struct error *err)
{
    json_auto_t *objects = json_object();
    json_auto_t *needed = json_object();
    size_t count = 0;
    const char *key;
    json_t *facts;

    (void)words;
    int r = s3_list(&cluster, "", objects, err);
    if (r < 0)
        return r;
    json_object_foreach (objects, key, facts) {
        r = note_needs(key, needed, err);
        if (r < 0)
            return r;
    }
    json_auto_t *without_layers = json_copy(needed);
    json_object_foreach (without_layers, key, facts) {
        r = str_starts(key, "images/") ? catalog_list_layers(&cluster, basename(key), needed, err)
                                       : 0;
        if (r < 0)
            return r;
    }

    /* The indexes go first, so that half an archive is never taken for a whole one. */
    for (int indexes = 1; indexes >= 0; indexes--) {
        json_object_foreach (objects, key, facts) {
            if (str_equal(basename(key), &ARCHIVE_INDEX[1]) != indexes ||
                !is_garbage(objects, needed, key))
                continue;
            r = s3_delete(&cluster, key, err);
            if (r < 0)
                return r;
            count++;
        }
    }
    say("objects removed from the store: %zu", count);
    return 0;
}

static int write_secret(const char *name, const struct buffer *text, struct error *err)
{
    AUTO_CLOSE int fd = openat(home.fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

    if (fd < 0 || write_all(fd, text->data, text->len) < 0 || publish_once(fd, home.fd, name) < 0)
        return err_sys(err, "write %s/%s", home.path, name);
    return 0;
}

static int make_receipt_key(struct error *err)
{
    return signing_own_key(&home, true, &(struct public_key){0}, err);
}

static int make_authority(struct error *err)
{
    AUTO_BUFFER struct buffer pem = {0};

    return authority_file_read(&home, &pem, &(const char *){NULL}, err);
}

/* -ESTALE if the store has one already. */
static int offer_secret(const char *name, const char *key, struct buffer *own, struct error *err)
{
    AUTO_CLOSE int fd = open_beneath(home.fd, name, O_RDONLY);

    if (fd < 0 || read_all(fd, own, SECRET_MAX_BYTES) < 0)
        return err_sys(err, "read %s", name);
    return s3_put(&cluster, key, own, S3_ABSENT, NULL, err);
}

/* The first node's becomes every node's. One that a node had before it joined is never replaced. */
static int share_secret(const char *name, int (*make)(struct error *err), struct error *err)
{
    const struct s3_key key = s3_key("secrets/%s", name);
    bool had = faccessat(home.fd, name, F_OK, 0) == 0;
    AUTO_BUFFER struct buffer own = {0};
    AUTO_BUFFER struct buffer common = {0};

    int r = make(err);
    if (r < 0)
        return r;
    r = offer_secret(name, key.text, &own, err);
    if (r < 0 && !had)
        unlinkat(home.fd, name, 0);
    if (r != -ESTALE)
        return r;

    r = s3_get(&cluster, key.text, 0, &common, NULL, err);
    if (r < 0)
        return r;
    if (!had)
        return write_secret(name, &common, err);
    if (own.len != common.len || !own.data || memcmp(own.data, common.data, own.len) != 0)
        say("this node's %s is not the cluster's; move it away and restart, to get that", name);
    return 0;
}

static int share_secrets(char **words, struct error *err)
{
    (void)words;
    /* A store that ignored conditions would let this node's secrets replace the cluster's. */
    int r = s3_check(&cluster, err);
    if (r < 0)
        return r;
    r = share_secret(SIGNING_KEY_FILE, make_receipt_key, err);
    if (r < 0)
        return r;
    return share_secret(AUTHORITY_FILE, make_authority, err);
}

static int pull_templates(char **words, struct error *err)
{
    if (words[0])
        return catalog_pull_one(&cluster, &home, words[0], err);
    return catalog_pull(&cluster, &home, err);
}

static int push_template(char **words, struct error *err)
{
    return catalog_push(&cluster, &home, words[0], err);
}

static int add_build(char **words, struct error *err)
{
    return catalog_add(&cluster, &home, words[0], words[1], words[2], err);
}

static int tag_template(char **words, struct error *err)
{
    return catalog_edit(&cluster, &home, TAG_EDIT_ASSIGN, words[0], words[1], err);
}

static int untag_template(char **words, struct error *err)
{
    return catalog_edit(&cluster, &home, TAG_EDIT_UNTAG, words[0], words[1], err);
}

static int remove_template(char **words, struct error *err)
{
    return catalog_edit(&cluster, NULL, TAG_EDIT_REMOVE, words[0], "", err);
}

static struct saved saved_of(char **words)
{
    return (struct saved){
        .image = words[0], .folder = words[1], .memory = str_equal(words[2], "memory")};
}

static int send_saved(char **words, struct error *err)
{
    const struct saved saved = saved_of(words);

    return saved_transfer_send(&cluster, &home, &saved, words[3], err);
}

static int fetch_saved(char **words, struct error *err)
{
    const struct saved saved = saved_of(words);

    return saved_transfer_fetch(&cluster, &home, words[4], &saved, words[3], err);
}

static const struct action {
    const char *name;
    int word_count;
    bool needs_home;
    int (*run)(char **words, struct error *err);
} actions[] = {
    {"pull", 0, true, pull_templates},   {"push", 1, true, push_template},
    {"rm", 1, false, remove_template},   {"gc", 0, false, collect},
    {"secrets", 0, true, share_secrets}, {"send", 4, true, send_saved},
    {"pull", 1, true, pull_templates},   {"add", 3, true, add_build},
    {"tag", 2, true, tag_template},      {"untag", 2, true, untag_template},
    {"fetch", 5, true, fetch_saved},
};

static int act(const struct action *action, char **words, struct error *err)
{
    if (action->needs_home) {
        int r = jail_prepare(err);
        if (r < 0)
            return r;
        r = home_open(&home, err);
        if (r < 0)
            return r;
    }
    return action->run(words, err);
}

int main(int argc, char **argv)
{
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < ARRAY_LEN(actions); i++) {
        if (argc != 2 + actions[i].word_count || !str_equal(argv[1], actions[i].name))
            continue;
        int r = act(&actions[i], argv + 2, &err);
        if (r < 0)
            fputs(err.text, stdout);
        return MIN(-r, UINT8_MAX);
    }
    fprintf(stderr, "This program is started by cloche.\n");
    return EINVAL;
}
