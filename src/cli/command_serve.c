#include "audit/log_sweep.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/policy_options.h"
#include "cli/serve_secrets.h"
#include "cluster/store_spawn.h"
#include "run/choice.h"
#include "server/server.h"
#include "template/tags.h"
#include "tiers/engine.h"

#include <ctype.h>

#define DEFAULT_POOL "2..8"
#define DEFAULT_MAX_SANDBOXES 500
#define DEFAULT_MIN_FREE_BYTES (512 * MIB)
#define HIBERNATE_AFTER_MIN_MS 100

enum {
    OPT_ISOLATION,
    OPT_POOL,
    OPT_CEILING,
    OPT_LISTEN,
    OPT_DOMAIN,
    OPT_CERTIFICATE,
    OPT_KEY,
    OPT_AUTHORITY,
    OPT_LOCAL_AUTHORITY,
    OPT_PORTS,
    OPT_DEFAULT_ALLOW,
    OPT_DEFAULT_ASK,
    OPT_DEFAULT_SECRET,
    OPT_SECRET_OWNER,
    OPT_MAX_SANDBOXES,
    OPT_MIN_FREE,
    OPT_HIBERNATE,
    OPT_REGISTRY,
    OPT_ON_STOP,
    OPT_LOG_AGE,
    OPT_LOG_TOTAL,
    OPT_NO_LOGS,
    OPT_CLUSTER,
    OPT_OTLP,
    OPT_WEBHOOK,
    OPT_MEMORY,
    OPT_CPUS,
    OPT_DISK,
    OPT_MAX_MEMORY,
    OPT_MAX_CPUS,
    OPT_MAX_DISK,
};

static const struct option_spec specs[] = {
    [OPT_ISOLATION] = {"--isolation", "TIER",
                       "Choose the tier for the pools and the API: auto, microvm, gvisor or "
                       "container. The default is auto."},
    [OPT_POOL] = {"--pool", "TEMPLATE=N",
                  "Keep N sandboxes of this template ready. Write MIN..MAX in place of N for a "
                  "pool that follows demand. The default is " DEFAULT_POOL
                  " for each template that was built or imported on the command line. Repeatable."},
    [OPT_CEILING] = {"--policy", "FILE",
                     "Let no sandbox reach more than this JSON network policy allows. Secrets in "
                     "the file act like --secret."},
    [OPT_LISTEN] = {"--listen", "ADDR:PORT",
                    "Also serve the API over TCP, which the SDKs need. Port 0 picks a free port."},
    [OPT_DOMAIN] = {"--domain", "NAME",
                    "Set the name by which clients reach the server. A sandbox's ports are at "
                    "PORT-ID.NAME. The default is localhost."},
    [OPT_CERTIFICATE] = {"--certificate", "FILE",
                         "Serve HTTPS with this certificate chain, which must cover *.NAME, "
                         "where NAME is the --domain."},
    [OPT_KEY] = {"--key", "FILE", "Read the private key of --certificate from FILE."},
    [OPT_AUTHORITY] = {"--authority", "FILE",
                       "Name the root certificate of --certificate, if it comes from a private "
                       "authority. 'cloche env' makes clients trust it."},
    [OPT_LOCAL_AUTHORITY] = {"--local-authority", NULL,
                             "Serve HTTPS with a certificate authority that the server creates. "
                             "The default --domain is then " HTTPS_LOCAL_DOMAIN "."},
    [OPT_PORTS] = {"--ports", "WHAT",
                   "Choose whether sandboxes' ports are 'public' or 'private' by default. A "
                   "request to a private port needs the sandbox's traffic token, which the API "
                   "returns. The default is public, or private in a cluster."},
    [OPT_DEFAULT_ALLOW] = {"--allow", "HOST[:PORT]",
                           "Allow this host for long-lived sandboxes that bring no network rules "
                           "of their own. Repeatable."},
    [OPT_DEFAULT_ASK] = {"--ask-unlisted", NULL,
                         "When a sandbox of an SDK makes a connection that no rule allows, hold "
                         "it until a person approves or denies it."},
    [OPT_DEFAULT_SECRET] = {"--secret", "VAR@HOST",
                            "Give every long-lived sandbox outside a task a placeholder for your "
                            "variable VAR. Cloche puts the real value into requests to HOST. "
                            "Repeatable."},
    [OPT_SECRET_OWNER] = {"--secret-owner", "NAME",
                          "Give the server's secrets only to this owner's sandboxes. By default "
                          "every owner gets them. Repeatable."},
    [OPT_MAX_SANDBOXES] = {"--max-sandboxes", "N",
                           "Limit how many long-lived sandboxes run at once. The default is 500."},
    [OPT_MIN_FREE] = {"--min-free-memory", "SIZE",
                      "Refuse to start a long-lived sandbox when the host has less free memory "
                      "than this. The default is 512M."},
    [OPT_HIBERNATE] = {"--hibernate-after", "TIME",
                       "Save a long-lived sandbox to disk when it has been idle this long, and "
                       "wake it at its next request. By default idle sandboxes keep running."},
    [OPT_REGISTRY] = {"--registry", "HOST[:PORT]",
                      "Let clients with an API key build templates from this registry's images. "
                      "Repeatable."},
    [OPT_ON_STOP] = {"--on-stop", "WHAT",
                     "Choose what happens to long-lived sandboxes when the server stops. With "
                     "'keep' they keep running, and with 'pause' they are paused until the "
                     "server starts again. The default is keep, or pause in a cluster."},
    [OPT_LOG_AGE] = {"--log-age", "TIME",
                     "Keep the log of an ended sandbox this long. The default is 30d."},
    [OPT_LOG_TOTAL] = {"--log-total", "SIZE",
                       "Limit the total size of ended sandboxes' logs. The default is 2G."},
    [OPT_NO_LOGS] = {"--no-logs", NULL, "Keep no logs of sandboxes that are outside a task."},
    [OPT_CLUSTER] = {"--cluster", "FILE",
                     "Run as a node of the cluster that FILE describes. The --listen port then "
                     "accepts only that cluster's gateways."},
    [OPT_OTLP] = {"--otlp", "URL", "Send every log entry to this OpenTelemetry collector."},
    [OPT_WEBHOOK] = {"--approval-webhook", "URL",
                     "Send a POST request to URL whenever an action waits for a person's "
                     "approval."},
    [OPT_MEMORY] = {"--memory", "SIZE",
                    "Give this much memory to sandboxes that ask for no amount. The default is "
                    "1G."},
    [OPT_CPUS] = {"--cpus", "N",
                  "Give N CPUs to sandboxes that ask for no number. The default is 1."},
    [OPT_DISK] = {"--disk", "SIZE",
                  "Give a disk of this size to sandboxes that ask for no size. The default is "
                  "10G."},
    [OPT_MAX_MEMORY] = {"--max-memory", "SIZE",
                        "Refuse a sandbox that asks for more memory than this. By default there "
                        "is no maximum."},
    [OPT_MAX_CPUS] = {"--max-cpus", "N",
                      "Refuse a sandbox that asks for more than N CPUs. By default there is no "
                      "maximum."},
    [OPT_MAX_DISK] = {"--max-disk", "SIZE",
                      "Refuse a sandbox that asks for a larger disk than this. By default there "
                      "is no maximum."},
    {0},
};

static const struct usage usage = {
    .synopsis = "Usage: cloche serve [options]\n",
    .about = "Runs the server in the foreground. The server keeps pools of started sandboxes, so "
             "that 'cloche run' need not wait for one. It also serves the API for long-lived "
             "sandboxes, which 'cloche create' and the E2B SDKs use. Without --listen, it listens "
             "only on Unix sockets that no other user can open.\n",
    .options = specs,
    .notes = HELP_TEMPLATE " " HELP_TIER "\n\n" HELP_OWNER " " HELP_TASK "\n\n" HELP_UNITS "\n",
    .example = "  cloche serve --listen 127.0.0.1:7070 --pool python=4 --pool base=2..32\n",
};

struct serve_options {
    const char *isolation, *ceiling_path, *listen, *domain, *ports, *on_stop, *cluster;
    const char *export_urls[EXPORT_KIND_COUNT];
    struct https_options https;
    json_t *registries;
    const char *wanted[POOLS_MAX];
    size_t wanted_count;
    struct policy_options network;
    bool asks_unlisted;
    struct serve_secrets secrets;
    uint64_t max_sandboxes, min_free_bytes;
    uint64_t hibernate_after_ms; /* 0 for never */
    struct limit_bounds bounds;
    struct log_bounds logs;
    bool keeps_logs;
};

static void serve_options_done(struct serve_options *options)
{
    policy_options_done(&options->network);
    serve_secrets_done(&options->secrets);
    json_decref(options->registries);
}

static int set_domain(struct serve_options *options, const char *value, struct error *err)
{
    struct target target;

    options->domain = value;
    if (!target_parse(value, strlen(value), &target) || target.host.is_address ||
        !str_starts(value, target.host.name))
        return err_set(err, -EINVAL, "write a name in lower case, with a port if clients need one");
    return 0;
}

static int set_max_sandboxes(struct serve_options *options, const char *value, struct error *err)
{
    int r = parse_count(value, &options->max_sandboxes, err);

    if (r < 0)
        return r;
    if (options->max_sandboxes > KEEPERS_MAX)
        return err_set(err, -ERANGE, "a server has at most %d", KEEPERS_MAX);
    return 0;
}

static int set_hibernate_after(struct serve_options *options, const char *value, struct error *err)
{
    int r = parse_duration(value, &options->hibernate_after_ms, err);

    if (r < 0)
        return r;
    if (options->hibernate_after_ms < HIBERNATE_AFTER_MIN_MS)
        return err_set(err, -ERANGE, "give at least %dms, or leave it out to keep sandboxes awake",
                       HIBERNATE_AFTER_MIN_MS);
    return 0;
}

static int apply(struct serve_options *options, int option, const char *value, struct error *err)
{
    static const enum limit_kind kinds[] = {LIMIT_MEMORY, LIMIT_CPUS, LIMIT_DISK};

    switch (option) {
    case OPT_MEMORY ... OPT_DISK:
        return limits_set(&options->bounds.usual, kinds[option - OPT_MEMORY], value, err);
    case OPT_MAX_MEMORY ... OPT_MAX_DISK:
        return limits_set(&options->bounds.most, kinds[option - OPT_MAX_MEMORY], value, err);
    case OPT_ISOLATION:
        options->isolation = value;
        return 0;
    case OPT_CEILING:
        options->ceiling_path = value;
        return 0;
    case OPT_LISTEN:
        options->listen = value;
        return 0;
    case OPT_DOMAIN:
        return set_domain(options, value, err);
    case OPT_CERTIFICATE:
        options->https.certificate = value;
        return 0;
    case OPT_KEY:
        options->https.key = value;
        return 0;
    case OPT_AUTHORITY:
        options->https.authority = value;
        return 0;
    case OPT_LOCAL_AUTHORITY:
        options->https.has_local_authority = true;
        return 0;
    case OPT_PORTS:
        options->ports = value;
        return str_equal(value, "public") || str_equal(value, "private")
                   ? 0
                   : err_set(err, -EINVAL, "write public or private");
    case OPT_DEFAULT_ALLOW:
        return policy_options_add(&options->network, OPT_ALLOW, value, err);
    case OPT_DEFAULT_ASK:
        options->asks_unlisted = true;
        return 0;
    case OPT_DEFAULT_SECRET:
        return policy_options_add(&options->secrets.given, OPT_SECRET, value, err);
    case OPT_SECRET_OWNER:
        return serve_secrets_add_owner(&options->secrets, value, err);
    case OPT_MAX_SANDBOXES:
        return set_max_sandboxes(options, value, err);
    case OPT_HIBERNATE:
        return set_hibernate_after(options, value, err);
    case OPT_REGISTRY:
        if (!target_parse(value, strlen(value), &(struct target){0}))
            return err_set(err, -EINVAL,
                           "write a host, like docker.io or registry.example.com:5000");
        return json_array_append_new(options->registries, json_string(value));
    case OPT_ON_STOP:
        options->on_stop = value;
        return str_equal(value, "keep") || str_equal(value, "pause")
                   ? 0
                   : err_set(err, -EINVAL, "write keep or pause");
    case OPT_LOG_AGE:
        return parse_duration(value, &options->logs.age_ms, err);
    case OPT_LOG_TOTAL:
        return parse_size(value, &options->logs.total_bytes, err);
    case OPT_NO_LOGS:
        options->keeps_logs = false;
        return 0;
    case OPT_CLUSTER:
        options->cluster = value;
        return 0;
    case OPT_OTLP:
        options->export_urls[EXPORT_OTLP] = value;
        return 0;
    case OPT_WEBHOOK:
        options->export_urls[EXPORT_WEBHOOK] = value;
        return 0;
    case OPT_MIN_FREE:
        return parse_size(value, &options->min_free_bytes, err);
    default:
        if (options->wanted_count == POOLS_MAX)
            return err_set(err, -E2BIG, "a server keeps at most %d pools", POOLS_MAX);
        options->wanted[options->wanted_count++] = value;
        return 0;
    }
}

/* A ceiling lowers a default that the operator has not chosen. */
static int settle_bounds(struct limit_bounds *bounds, struct error *err)
{
    limits_lower(&bounds->usual, bounds->usual.unchosen, &bounds->most);
    int r = limits_check(&bounds->usual, err);
    if (r == 0)
        r = limits_check_ceiling(&bounds->usual, &bounds->most, err);
    return r < 0 ? err_wrap(err, r, "the default limits") : 0;
}

static int settle_https(struct serve_options *options, struct error *err)
{
    struct https_options *https = &options->https;

    https->domain = options->domain;
    if (!https->domain)
        https->domain = https->has_local_authority ? HTTPS_LOCAL_DOMAIN : "localhost";
    if (https->has_local_authority && (https->certificate || https->key || https->authority))
        return err_set(err, -EINVAL, "give --local-authority or files of your own, but not both");
    if (!https->certificate != !https->key || (https->authority && !https->key))
        return err_set(err, -EINVAL, "give both --certificate and --key");
    if (!https_is_wanted(https))
        return 0;
    if (options->cluster)
        return err_set(err, -EINVAL,
                       "a cluster's clients see its gateways' certificate; name that as "
                       "\"public_certificate\" in their file");
    if (!options->listen)
        return err_set(err, -EINVAL, "HTTPS needs a port; give --listen 127.0.0.1:PORT");
    const char *dot = strchr(https->domain, '.');
    if (https->has_local_authority && (!dot || !isalnum((uint8_t)dot[1])))
        return err_set(err, -EINVAL,
                       "--domain: clients refuse a certificate for *.%s; write a name with a dot, "
                       "like " HTTPS_LOCAL_DOMAIN,
                       https->domain);
    return 0;
}

static int read_options(struct serve_options *options, struct args *args, struct error *err)
{
    const char *value = NULL;

    for (int option; (option = args_next(args, &usage, &value, err)) != ARGS_END;) {
        if (option < 0)
            return option;
        int r = apply(options, option, value, err);
        if (r < 0)
            return err_wrap(err, r, "%s", usage.options[option].name);
    }
    if (options->cluster && (!options->listen || options->domain))
        return err_set(err, -EINVAL,
                       "a node needs --listen, and takes its --domain from the cluster's \"url\"");
    int r = args_finish(args, err);
    if (r == 0)
        r = settle_https(options, err);
    if (r == 0)
        r = tier_check_name(options->isolation, err);
    return r < 0 ? r : settle_bounds(&options->bounds, err);
}

static int choose_and_add(struct pools *pools, const char *isolation, const char *template,
                          const char *size, struct error *err)
{
    struct choice choice;
    struct demand demand;

    int r = demand_parse(size, &demand, err);
    if (r < 0)
        return r;
    r = choose_tier(pools->home, isolation, template, &choice, err);
    if (r == 0)
        r = pools_add(pools, choice.tier, template, &demand, err);
    if (r == 0 && *choice.notice.text)
        say("pool %s: %s", template, choice.notice.text);
    return r;
}

static int add_pool(struct pools *pools, const char *isolation, const char *text, struct error *err)
{
    const char *equals = strchr(text, '=');

    if (!equals)
        return err_set(err, -EINVAL, "--pool: write TEMPLATE=N, such as python=4, not '%s'", text);
    AUTO_FREE char *template = strndup(text, (size_t)(equals - text));
    if (!template)
        return err_set(err, -ENOMEM, "out of memory");
    int r = choose_and_add(pools, isolation, template, equals + 1, err);
    return r < 0 ? err_wrap(err, r, "--pool") : 0;
}

/* What a key has built gets a pool only if the operator asks, and so does a tag. */
static int list_pooled(const struct home *home, json_t *pooled, struct error *err)
{
    json_auto_t *names = json_array();

    int r = template_list(home, names, err);
    if (r < 0)
        return r;
    if (json_array_size(names) == 0)
        return err_set(err, -ENOENT,
                       "there are no templates; run 'cloche template build', and for a cluster "
                       "'cloche template push'");
    for (size_t i = 0; i < json_array_size(names); i++) {
        AUTO_TAG_TABLE(table);
        r = template_load(home, json_string_value(json_array_get(names, i)), &table, err);
        if (r < 0)
            return r;
        if (!*table.owner && tag_table_find(&table, DEFAULT_TAG))
            json_array_append(pooled, json_array_get(names, i));
    }
    return 0;
}

static int add_default_pools(struct pools *pools, const char *isolation, struct error *err)
{
    json_auto_t *names = json_array();

    int r = list_pooled(pools->home, names, err);
    if (r < 0)
        return r;
    bool are_many = json_array_size(names) > POOLS_MAX;
    if (are_many)
        say("with more than %d templates, only base and python get a pool; --pool chooses others",
            POOLS_MAX);
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        if (are_many && !template_is_our_own(name))
            continue;
        r = choose_and_add(pools, isolation, name, DEFAULT_POOL, err);
        if (r < 0)
            return r;
    }
    return 0;
}

static int add_pools(struct pools *pools, const struct serve_options *options, struct error *err)
{
    if (options->wanted_count == 0)
        return add_default_pools(pools, options->isolation, err);
    for (size_t i = 0; i < options->wanted_count; i++) {
        int r = add_pool(pools, options->isolation, options->wanted[i], err);
        if (r < 0)
            return r;
    }
    return 0;
}

/* The caller frees the text, which is never empty. */
static int load_ceiling(struct serve_options *options, char **ret_text, struct error *err)
{
    AUTO_POLICY struct policy ceiling = {0};

    int r = policy_options_load_ceiling(options->ceiling_path, &ceiling, err);
    options->asks_unlisted |= json_is_true(json_object_get(ceiling.json, "ask_unlisted"));
    if (r == 0)
        serve_secrets_take_from(&options->secrets, &ceiling);
    if (r == 0 && json_object_size(ceiling.json) == 0)
        json_object_set_new(ceiling.json, "allow", json_array());
    if (r == 0)
        r = policy_dump(&ceiling, ret_text, err);
    if (r == 0 && !**ret_text)
        r = err_set(err, -ENOMEM, "out of memory");
    return r < 0 ? err_wrap(err, r, "--policy") : 0;
}

/* A node has other defaults than a server that stands alone. */
static bool is_chosen(const char *value, const char *word, const struct serve_options *options)
{
    return value ? str_equal(value, word) : options->cluster != NULL;
}

static json_t *api_settings(const struct serve_options *options, const struct tier *tier,
                            const char *default_policy)
{
    json_t *settings = json_pack("{s:s, s:s, s:s*, s:s, s:O}", "engine", tier->engine, "domain",
                                 options->https.domain, "listen", options->listen, "default_policy",
                                 default_policy, "registries", options->registries);

    json_object_set_new(settings, "max_sandboxes",
                        json_integer((json_int_t)options->max_sandboxes));
    json_object_set_new(settings, "min_free_bytes",
                        json_integer((json_int_t)MIN(options->min_free_bytes, INT64_MAX)));
    json_object_set_new(settings, "hibernate_after_ms",
                        json_integer((json_int_t)MIN(options->hibernate_after_ms, INT64_MAX)));
    json_object_set_new(settings, "pauses_on_stop",
                        json_boolean(is_chosen(options->on_stop, "pause", options)));
    json_object_set_new(settings, "ports_are_private",
                        json_boolean(is_chosen(options->ports, "private", options)));
    json_object_set_new(settings, "keeps_logs", json_boolean(options->keeps_logs));
    json_object_set_new(settings, "log_age_ms",
                        json_integer((json_int_t)MIN(options->logs.age_ms, INT64_MAX)));
    json_object_set_new(settings, "log_total_bytes",
                        json_integer((json_int_t)MIN(options->logs.total_bytes, INT64_MAX)));
    json_object_set_new(settings, "asks_unlisted", json_boolean(options->asks_unlisted));
    json_object_set_new(settings, "https", json_boolean(https_is_wanted(&options->https)));
    json_object_set_new(settings, "usual_limits", limits_to_json(&options->bounds.usual));
    json_object_set_new(settings, "most_limits", limits_to_json(&options->bounds.most));
    return settings;
}

static int run_server(struct pools *pools, const struct serve_options *options, struct error *err)
{
    AUTO_POLICY struct policy policy = {0};
    const struct tier *tier = pools->pools[0].tier;
    AUTO_FREE char *text = NULL;

    if (options->asks_unlisted && !options->keeps_logs)
        return err_set(err, -EINVAL,
                       "--ask-unlisted asks in the sandboxes' logs; leave out --no-logs");
    if (!tier)
        return err_set(err, -EINVAL, "a server needs a pool, even an empty one");
    if (options->hibernate_after_ms && !tier->save)
        return err_set(err, -ENOTSUP,
                       "--hibernate-after: the %s tier cannot save memory, so its processes would "
                       "be lost; use --isolation gvisor or microvm, or leave the option out",
                       tier->name);
    int r = policy_options_finish(&options->network, NULL, NULL, &policy, err);
    if (r < 0)
        return r;
    r = policy_dump(&policy, &text, err);
    if (r < 0)
        return r;
    json_auto_t *settings = api_settings(options, tier, text);
    r = serve_secrets_seal(&options->secrets, pools->home, options->cluster, settings, err);
    if (r < 0)
        return r;
    const struct api_order order = {
        .settings = settings,
        .bounds = {tier, text, options->registries, options->bounds.most, NULL, options->https},
        .cluster_file = options->cluster,
        .export_urls = options->export_urls,
    };
    return server_run(pools, &order, err);
}

int command_serve(struct args *args, struct error *err)
{
    AUTO(serve_options_done)
    struct serve_options options = {
        .isolation = "auto",
        .registries = json_array(),
        .max_sandboxes = DEFAULT_MAX_SANDBOXES,
        .logs = LOG_BOUNDS_DEFAULT,
        .keeps_logs = true,
        .min_free_bytes = DEFAULT_MIN_FREE_BYTES,
        .bounds = {LIMITS_DEFAULT, {INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX, false, 0}}};
    AUTO_FREE struct pools *pools = calloc(1, sizeof(*pools));
    AUTO_HOME struct home home = {.fd = -1};
    AUTO_FREE char *ceiling = NULL;

    options.bounds.usual.unchosen = LIMITS_ALL_UNCHOSEN;
    int r = pools ? read_options(&options, args, err) : err_set(err, -ENOMEM, "out of memory");
    if (r == 0 && options.ceiling_path)
        r = load_ceiling(&options, &ceiling, err);
    if (r < 0)
        return r;
    pools->home = &home;
    pools->bounds = options.bounds;
    pools->min_free_bytes = options.min_free_bytes;
    pools->ceiling = ceiling ?: "";

    r = home_open(&home, err);
    if (r < 0)
        return r;
    r = options.cluster ? store_spawn(options.cluster, "pull", NULL, err) : 0;
    if (r < 0)
        return r;
    r = add_pools(pools, &options, err);
    if (r < 0)
        return r;
    return run_server(pools, &options, err);
}
