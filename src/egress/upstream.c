#include "egress/upstream.h"

#include "base/encoding.h"

#include <strings.h>

static const char *setting(const char *lower, const char *upper, const char *otherwise)
{
    const char *value = getenv(lower);

    if (!value || !*value)
        value = getenv(upper);
    return value && *value ? value : otherwise;
}

struct upstream_settings upstream_settings_from_env(void)
{
    const char *all = setting("all_proxy", "ALL_PROXY", "");

    return (struct upstream_settings){
        setting("http_proxy", "HTTP_PROXY", all),
        setting("https_proxy", "HTTPS_PROXY", all),
        setting("no_proxy", "NO_PROXY", ""),
    };
}

void upstream_settings_put(struct buffer *buf, const struct upstream_settings *settings)
{
    buffer_put_str(buf, settings->http);
    buffer_put_str(buf, settings->https);
    buffer_put_str(buf, settings->exempt);
}

struct upstream_settings upstream_settings_take(struct cursor *cur)
{
    struct upstream_settings settings;

    settings.http = cursor_str(cur);
    settings.https = cursor_str(cur);
    settings.exempt = cursor_str(cur);
    return settings;
}

static bool parse_url(struct upstream *upstream, const char *url)
{
    AUTO_BUFFER struct buffer login = {0};
    AUTO_BUFFER struct buffer encoded = {0};

    if (!*url)
        return true;
    if (strncasecmp(url, "http://", strlen("http://")) == 0)
        url += strlen("http://");
    const char *at = strrchr(url, '@'), *host = at ? at + 1 : url;
    if (strstr(url, "://") || !target_parse(host, strcspn(host, "/"), &upstream->server))
        return false;
    upstream->server.port = upstream->server.port ?: 80;
    if (!at)
        return true;

    percent_take(&login, url, (size_t)(at - url), false);
    if (!memchr(url, ':', (size_t)(at - url)))
        buffer_put(&login, ":", 1);
    base64_put(&encoded, login.data, login.len);
    return buffer_text(&encoded) &&
           (size_t)snprintf(upstream->authorization, sizeof(upstream->authorization), "Basic %s",
                            (char *)encoded.data) < sizeof(upstream->authorization);
}

int upstreams_parse(struct upstreams *upstreams, const struct upstream_settings *settings,
                    struct error *err)
{
    *upstreams = (struct upstreams){.exempt = settings->exempt};
    if (!parse_url(&upstreams->http, settings->http) ||
        !parse_url(&upstreams->https, settings->https))
        return err_set(
            err, -EINVAL,
            "the host's proxy cannot be used; HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must "
            "each be unset or like http://USER:PASSWORD@HOST:PORT");
    return 0;
}

/* As curl reads it: a name covers those beneath it, and what makes no sense is passed over. */
static bool entry_covers(const char *entry, const struct target *target)
{
    struct error ignored;
    struct rule rule;

    entry += str_starts(entry, "*.") ? 2 : *entry == '.';
    if (rule_parse(&rule, entry, &ignored) < 0 ||
        (rule.port_count && !rule_matches_port(&rule, target->port)))
        return false;
    if (str_equal(entry, "*") || rule_matches_host(&rule, &target->host))
        return true;
    rule.kind = rule.kind == RULE_NAME ? RULE_SUBDOMAINS : rule.kind;
    return rule_matches_host(&rule, &target->host);
}

const struct upstream *upstreams_choose(const struct upstreams *upstreams,
                                        const struct target *target)
{
    bool plain = target->port == 80 || (target->port != 443 && !upstreams->https.server.port);
    const struct upstream *upstream = plain ? &upstreams->http : &upstreams->https;
    AUTO_FREE char *exempt = upstream->server.port ? strdup(upstreams->exempt) : NULL;

    for (char *rest = exempt, *entry; (entry = strsep(&rest, ", "));) {
        if (*entry && entry_covers(entry, target))
            return NULL;
    }
    return upstream->server.port ? upstream : NULL;
}
