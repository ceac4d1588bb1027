#include "cli/api_client.h"
#include "cli/commands.h"
#include "cli/timeline.h"
#include "client/server_link.h"

#define POOLS "/cloche/v1/pools"
#define SANDBOXES "/cloche/v1/sandboxes"

static const struct option_spec specs[] = {
    {"--json", NULL, "Print the status as one JSON object."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche status [options]\n",
    .about = "Shows the server's pools, and how many sandboxes are in use. A pool is a set of "
             "sandboxes that the server has started ahead of time from one template. The command "
             "fails if no server is running.\n",
    .options = specs,
    .example = "  cloche status\n",
};

static void print_status(const json_t *status)
{
    const json_t *pools = json_object_get(status, "pools");

    printf("%-16s %-10s %s\n", "TEMPLATE", "ISOLATION", "READY");
    for (size_t i = 0; i < json_array_size(pools); i++) {
        const char *template, *isolation;
        char range[64] = "";
        int ready, size, floor = 0, ceiling = 0;
        if (json_unpack(json_array_get(pools, i), "{s:s, s:s, s:i, s:i, s?i, s?i}", "template",
                        &template, "isolation", &isolation, "ready", &ready, "size", &size, "floor",
                        &floor, "ceiling", &ceiling) < 0)
            continue;
        if (floor < ceiling)
            snprintf(range, sizeof(range), " (%d to %d, by demand)", floor, ceiling);
        timeline_print("%-16s %-10s %d of %d%s", template, isolation, ready, size, range);
    }
    printf("\nSandboxes in use: %lld\n", json_integer_value(json_object_get(status, "sandboxes")));
}

/* A key sees only its owner's part. */
static int ask_remotely(json_t **ret_status, struct error *err)
{
    json_auto_t *sandboxes = json_array();
    json_auto_t *pools = json_array();
    int running = 0;

    int r = api_limit_to(API_ROUTES("GET " POOLS, "GET " SANDBOXES), err);
    if (r < 0)
        return r;
    r = api_list(POOLS, pools, err);
    if (r < 0)
        return r;
    r = api_list(SANDBOXES, sandboxes, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const json_t *item = json_array_get(sandboxes, i);
        running += str_equal(json_get_text(item, "state", ""), "running") &&
                   !json_object_get(item, "hibernated");
    }
    *ret_status = json_pack("{s:O, s:i}", "pools", pools, "sandboxes", running);
    return 0;
}

static int ask_locally(json_t **ret_status, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};

    int r = home_open(&home, err);
    if (r < 0)
        return r;
    return server_status(&home, ret_status, err);
}

int command_status(struct args *args, struct error *err)
{
    json_auto_t *status = NULL;
    const char *json;

    int r = args_read(args, &usage, &json, 0, 0, err);
    if (r < 0)
        return r;
    r = remote_is_on() ? ask_remotely(&status, err) : ask_locally(&status, err);
    if (r < 0)
        return r;
    if (json)
        return json_print(status, err);
    print_status(status);
    return 0;
}
