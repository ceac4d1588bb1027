#include "base/paths.h"
#include "cli/commands.h"

static const struct option_spec specs[] = {
    {"--cluster", "FILE",
     "Read the cluster's URL and the gateway's certificates from this file. This option is "
     "required."},
    {"--listen", "ADDR:PORT", "Accept clients at this address. This option is required."},
    {"--nomad", "URL",
     "Reach Nomad at this address, which begins with http://, https:// or unix:. The default is "
     "$NOMAD_ADDR."},
    {"--service", "NAME",
     "Find the nodes under this Nomad service name. The default is cloche-node."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche gateway --cluster FILE --listen ADDR:PORT [options]\n",
    .about = "Serves one API, over TLS, for all the nodes of a cluster. A node is a server that "
             "was started with 'cloche serve --cluster', and the gateway finds the nodes through "
             "Nomad. A gateway stores nothing and needs no root, so you can run as many as you "
             "like. If $NOMAD_TOKEN is set, the gateway sends it to Nomad.\n",
    .options = specs,
    .example = "  cloche gateway --cluster cluster.json --listen 0.0.0.0:7443\n",
};

int command_gateway(struct args *args, struct error *err)
{
    char program[PATH_MAX];
    const char *given[4];

    int r = args_read(args, &usage, given, 0, 0, err);
    if (r < 0)
        return r;
    r = helper_path("cloche-gateway", program, err);
    if (r < 0)
        return r;
    const char *nomad = given[2] ?: getenv("NOMAD_ADDR");
    if (!given[0] || !given[1] || !nomad)
        return err_set(
            err, -EINVAL,
            "give --cluster, --listen, and --nomad or NOMAD_ADDR; see 'cloche gateway --help'");
    execl(program, program, given[0], given[1], nomad, given[3] ?: "cloche-node", NULL);
    return err_sys(err, "run %s", program);
}
