#include "base/io.h"
#include "base/units.h"
#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "client/copy.h"
#include "jail/seccomp.h"
#include "policy/labels.h"
#include "wire/batch.h"

#include <libgen.h>
#include <linux/capability.h>
#include <sys/stat.h>

#define DEFAULT_MAX_SIZE "16G"
#define FILESYSTEM "/filesystem.Filesystem/"

enum {
    OPT_USER,
    OPT_MAX_SIZE,
    OPT_LABELS,
    OPT_COUNT,
};

static const struct option_spec specs[] = {
    [OPT_USER] = {"--user", "NAME",
                  "Act as this user of the sandbox, who owns the files that are copied in. "
                  "Relative paths start in that user's home. The default is 'user'."},
    [OPT_MAX_SIZE] = {"--max-size", "SIZE",
                      "Limit the total size of the files that are copied out. "
                      "The default is " DEFAULT_MAX_SIZE "."},
    [OPT_LABELS] = {"--labels", "LIST",
                    "Label the files that are copied in. Write trusted or untrusted, and add "
                    "',private' for data that must not leak. The default is untrusted."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche cp [options] PATH ID:PATH\n"
                "       cloche cp [options] ID:PATH PATH\n",
    .about = "Copies a file or folder into or out of a long-lived sandbox. ID:PATH is a path in "
             "the sandbox with that id. If the destination is an existing folder, the copy goes "
             "inside it. Otherwise the destination is the copy's name.\n\n"
             "Files that are copied in keep their permissions, dates and links. Only regular "
             "files are copied out, and they lose their permissions.\n",
    .options = specs,
    .notes = HELP_LONG_LIVED "\n",
    .example = "  cloche cp data.csv $id:\n"
               "  cloche cp $id:results .\n",
};

struct order {
    char sandbox[64];
    const char *user;
    char *inside, *outside; /* the two paths */
    bool goes_in;
    uint64_t max_size;
    unsigned labels;
};

/* The host's end of the copy. */
struct place {
    int fd; /* what goes in, or the folder for what comes out */
    char name[PATH_MAX];
};

/* As for scp, a slash before the colon makes it a path of the host's. */
static char *remote_part(char *word)
{
    return word[strcspn(word, ":/")] == ':' ? strchr(word, ':') + 1 : NULL;
}

static int read_order(struct args *args, struct order *order, struct error *err)
{
    const char *given[OPT_COUNT];

    int r = args_read(args, &usage, given, 2, 2, err);
    if (r < 0)
        return r;
    r = parse_size(given[OPT_MAX_SIZE] ?: DEFAULT_MAX_SIZE, &order->max_size, err);
    if (r < 0)
        return err_wrap(err, r, "--max-size");
    r = labels_parse(given[OPT_LABELS] ?: "", &order->labels, err);
    if (r < 0)
        return r;

    order->goes_in = remote_part(args->rest[1]) != NULL;
    if (order->goes_in == (remote_part(args->rest[0]) != NULL))
        return err_set(err, -EINVAL, "one of the two paths must be ID:PATH, and only one");
    if (!order->goes_in && given[OPT_LABELS])
        return err_set(err, -EINVAL, "what comes out has its sandbox's labels; leave out --labels");
    char *remote = args->rest[order->goes_in];
    snprintf(order->sandbox, sizeof(order->sandbox), "%.*s", (int)strcspn(remote, ":"), remote);
    order->inside = remote_part(remote);
    order->outside = args->rest[!order->goes_in];
    order->user = given[OPT_USER];
    return 0;
}

static void name_after(struct place *place, const char *path)
{
    char copy[PATH_MAX]; /* basename() may change it */

    snprintf(copy, sizeof(copy), "%s", path);
    snprintf(place->name, sizeof(place->name), "%s", basename(copy));
}

static int open_source(const struct order *order, struct place *place, struct error *err)
{
    name_after(place, order->outside);
    place->fd = open(order->outside, O_RDONLY | O_CLOEXEC);
    return place->fd < 0 ? err_sys(err, "open %s", order->outside) : 0;
}

static int open_destination(const struct order *order, struct place *place, struct error *err)
{
    place->fd = open(order->outside, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    name_after(place, place->fd >= 0 ? order->inside : order->outside);
    if (str_equal(place->name, "/") || str_equal(place->name, ".."))
        strcpy(place->name, ".");
    if (place->fd >= 0)
        return 0;

    const char *parent = dirname(order->outside);
    place->fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return place->fd < 0 ? err_sys(err, "open %s", parent) : 0;
}

static struct http_target labels_target(const char *before, const char *sandbox)
{
    return http_target(http_target(before, "", "/cloche/v1/sandboxes/").text, sandbox, "/labels");
}

static int read_labels(const struct http_peer *sandbox, unsigned *ret_labels, struct error *err)
{
    const struct http_target target = labels_target("", sandbox->name);
    json_auto_t *answer = NULL;

    int r = http_peer_call(sandbox, &(struct http_request){"GET", .target = target.text}, NULL,
                           &answer, err);
    if (r < 0)
        return r;
    *ret_labels = labels_stored(json_object_get(answer, "labels"));
    return 0;
}

/* Keeps one file or folder. Under sudo that is usually another user's, hence the capabilities. */
static int confine(const struct order *order, const struct http_peer *peer,
                   const struct place *place, struct error *err)
{
    const struct http_target labels = labels_target("GET ", order->sandbox);
    const char *const *routes_in =
        API_ROUTES("POST " FILESYSTEM "Stat", "POST " FILESYSTEM "MakeDir",
                   "POST " FILESYSTEM "MakeLink", "POST " BATCH_WRITE_ROUTE, "POST /files");
    const char *const *routes_out =
        API_ROUTES("POST " FILESYSTEM "Stat", "POST " FILESYSTEM "ListDir",
                   "POST " BATCH_READ_ROUTE, "GET /files", labels.text);
    const struct privilege_path folder = {order->goes_in ? PRIVILEGE_READ : PRIVILEGE_WRITE,
                                          .fd = place->fd};
    const struct privilege_spec with_folder = {
        .has_own_root = true,
        .links_files = !order->goes_in,
        .paths = &folder,
        .path_count = 1,
        .capabilities =
            order->goes_in ? 1U << CAP_DAC_READ_SEARCH : 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER,
        .forgets_environment = true,
        .seccomp = &seccomp_files,
    };
    struct stat info;

    if (fstat(place->fd, &info) < 0)
        return err_sys(err, "examine %s", place->name);
    return api_confine(peer, order->goes_in ? routes_in : routes_out,
                       S_ISDIR(info.st_mode) ? &with_folder : &privilege_only_descriptors, err);
}

static int transfer(const struct order *order, const struct place *place, struct error *err)
{
    struct http_peer peer = http_peer_of_api(NULL, order->sandbox);
    struct copy_out out = {&peer, order->max_size, read_labels};

    peer.user = order->user;
    int r = confine(order, &peer, place, err);
    if (r < 0)
        return r;
    if (order->goes_in)
        return copy_in(&peer, place->fd, place->name, order->inside, order->labels, err);
    return copy_out(&out, order->inside, place->fd, place->name, err);
}

static void place_done(struct place *place)
{
    close_fd(&place->fd);
}

int command_cp(struct args *args, struct error *err)
{
    AUTO(place_done) struct place place = {.fd = -1};
    struct order order = {0};

    int r = read_order(args, &order, err);
    if (r < 0)
        return r;
    if (order.goes_in)
        r = open_source(&order, &place, err);
    else
        r = open_destination(&order, &place, err);
    if (r < 0)
        return r;
    return transfer(&order, &place, err);
}
