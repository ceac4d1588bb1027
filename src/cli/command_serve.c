#include "audit/log_sweep.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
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

static const struct usage usage = {
    "Usage: cloche serve [options]\n\n"
    "Keeps warm sandboxes ready, and serves long-lived ones to cloche and the E2B SDKs. "
    "Runs in the\n"
    "foreground, on Unix sockets that only its owner can use.\n",
    (const struct option_spec[]){
        [OPT_ISOLATION] = {"--isolation", "TIER",
                           "For pools and the API: auto (default), microvm, gvisor or container"},
        [OPT_POOL] = {"--pool", "TEMPLATE=N",
                      "Keep N ready, or MIN..MAX by demand; repeatable (default " DEFAULT_POOL
                      " of each)"},
        [OPT_CEILING] = {"--policy", "FILE",
                         "A ceiling on every network policy; its secrets are defaults"},
        [OPT_LISTEN] = {"--listen", "ADDR:PORT",
                        "Also serve the API over TCP; port 0 picks a free one"},
        [OPT_DOMAIN] = {"--domain", "NAME",
                        "The server's name, and that of PORT-ID.NAME (default localhost)"},
        [OPT_CERTIFICATE] = {"--certificate", "FILE", "Serve HTTPS with this chain, for *.NAME"},
        [OPT_KEY] = {"--key", "FILE", "That certificate's key"},
        [OPT_AUTHORITY] = {"--authority", "FILE", "Its root, if private, for 'cloche env'"},
        [OPT_LOCAL_AUTHORITY] = {"--local-authority", NULL,
                                 "Serve HTTPS with no files; NAME defaults to " HTTPS_LOCAL_DOMAIN},
        [OPT_PORTS] = {"--ports", "WHAT",
                       "public (default), or private: sandboxes' ports need their traffic token"},
        [OPT_DEFAULT_ALLOW] = {"--allow", "HOST[:PORT]",
                               "For long-lived sandboxes that ask for no network; repeatable"},
        [OPT_DEFAULT_ASK] = {"--ask-unlisted", NULL,
                             "The SDKs' connections that no rule allows wait for a person"},
        [OPT_DEFAULT_SECRET] = {"--secret", "VAR@HOST",
                                "For every long-lived sandbox outside a task; repeatable"},
        [OPT_SECRET_OWNER] = {"--secret-owner", "NAME",
                              "Give those only to this owner's sandboxes; repeatable"},
        [OPT_MAX_SANDBOXES] = {"--max-sandboxes", "N",
                               "Long-lived ones running at once (default 500)"},
        [OPT_MIN_FREE] = {"--min-free-memory", "SIZE",
                          "Start no long-lived one with less free (default 512M)"},
        [OPT_HIBERNATE] = {"--hibernate-after", "TIME",
                           "Save a long-lived one that is idle so long, until its next request"},
        [OPT_REGISTRY] = {"--registry", "HOST[:PORT]",
                          "Keys may build from its images, as from docker.io's; repeatable"},
        [OPT_ON_STOP] =
            {"--on-stop", "WHAT",
             "keep (default) long-lived sandboxes running, or pause them until the next start"},
        [OPT_LOG_AGE] = {"--log-age", "TIME", "Keep an ended sandbox's log so long (default 30d)"},
        [OPT_LOG_TOTAL] = {"--log-total", "SIZE", "Keep so much of such logs in all (default 2G)"},
        [OPT_NO_LOGS] = {"--no-logs", NULL, "Keep no log of a sandbox that has no task"},
        [OPT_CLUSTER] = {"--cluster", "FILE",
                         "Be a node of that cluster, and listen only to its gateways"},
        [OPT_OTLP] = {"--otlp", "URL", "Send every event to this OpenTelemetry collector"},
        [OPT_WEBHOOK] = {"--approval-webhook", "URL",
                         "Post each approval that waits to this address"},
        [OPT_MEMORY] = {"--memory", "SIZE", "For sandboxes that ask for none (default 1G)"},
        [OPT_CPUS] = {"--cpus", "N", "The same (default 1)"},
        [OPT_DISK] = {"--disk", "SIZE", "The same (default 10G)"},
        [OPT_MAX_MEMORY] = {"--max-memory", "SIZE", "Refuse a sandbox that asks for more"},
        [OPT_MAX_CPUS] = {"--max-cpus", "N", "The same"},
        [OPT_MAX_DISK] = {"--max-disk", "SIZE", "The same"},
        {0},
    },
    "Example:\n  cloche serve --listen 127.0.0.1:7070 --pool python=4 --pool base=2..32\n",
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
