#include "cli/commands.h"
#include "client/server_link.h"

static const struct usage usage = {
    "Usage: cloche status [options]\n\n"
    "Shows the server's pools, and how many sandboxes it has handed out. Fails if none runs.\n",
    (const struct option_spec[]){{"--json", NULL, "Print one JSON object"}, {0}},
    NULL,
};

static void print_status(const json_t *status)
{
    const json_t *pools = json_object_get(status, "pools");

    printf("%-16s %-10s %s\n", "TEMPLATE", "ISOLATION", "READY");
    for (size_t i = 0; i < json_array_size(pools); i++) {
        const char *template, *isolation;
        int ready, size;
        if (json_unpack(json_array_get(pools, i), "{s:s, s:s, s:i, s:i}", "template", &template,
                        "isolation", &isolation, "ready", &ready, "size", &size) == 0)
            printf("%-16s %-10s %d of %d\n", template, isolation, ready, size);
    }
    printf("\nSandboxes in use: %lld\n", json_integer_value(json_object_get(status, "sandboxes")));
}

int command_status(struct args *args, struct error *err)
{
    AUTO_HOME struct home home = {.fd = -1};
    json_auto_t *status = NULL;
    const char *json;

    int r = args_read(args, &usage, &json, 0, 0, err);
    if (r < 0)
        return r;
    r = home_open(&home, err);
    if (r < 0)
        return r;
    r = server_status(&home, &status, err);
    if (r < 0)
        return r;
    if (json)
        return json_print(status, err);
    print_status(status);
    return 0;
}
