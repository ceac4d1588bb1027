#include "base/paths.h"
#include "cli/commands.h"

static const struct usage usage = {
    "Usage: cloche gateway --cluster FILE --listen ADDR:PORT [options]\n\n"
    "Serves the API over TLS for all of a cluster's nodes, which it finds through Nomad. It keeps\n"
    "nothing, and needs no root, so run as many as you like. It sends $NOMAD_TOKEN, if set.\n",
    (const struct option_spec[]){
        {"--cluster", "FILE", "Its certificates, and the cluster's URL"},
        {"--listen", "ADDR:PORT", "Where clients reach it"},
        {"--nomad", "URL", "http://, https:// or unix:PATH (default $NOMAD_ADDR)"},
        {"--service", "NAME", "The nodes' service there (default cloche-node)"},
        {0},
    },
    NULL,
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
