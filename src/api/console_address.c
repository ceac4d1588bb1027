#include "api/console_address.h"

#include "api/certificate.h"
#include "net/console_site.h"

#define HTTPS_PORT 443
#define NO_PORT "a link needs TCP; start the server with --listen 127.0.0.1:PORT"

static struct target parse(const char *text)
{
    struct target target;

    return text && target_parse(text, strlen(text), &target) ? target : (struct target){0};
}

static struct target host_of(const struct client *client)
{
    return parse(http_get(&client->link.reader.head, "Host"));
}

/* Browsers lead all of these to their own machine, without DNS. */
static bool is_local(const struct target *target)
{
    const char *name = target->host.name, *dot = strrchr(name, '.');

    return str_equal(dot ? dot + 1 : name, "localhost") || str_equal(name, "127.0.0.1") ||
           str_equal(name, "::1");
}

/* A server without TLS whose --domain does not lead to its own port has a proxy in front. */
static bool is_behind_proxy(const struct target *domain)
{
    if (api.is_secure || str_equal(domain->host.name, "localhost"))
        return false;
    return domain->port ? domain->port != api.port : !is_local(domain);
}

static bool lacks_certificate(const char *name)
{
    return api.is_secure && !api.is_behind_gateways && !certificate_covers(name);
}

static struct target with_label(const char *label, const struct target *target)
{
    struct target longer = {.port = target->port};

    snprintf(longer.host.name, sizeof(longer.host.name), "%s%.240s", label, target->host.name);
    return longer;
}

/* The address by which this client has come, or else the one that clients are given. */
static struct target reached_by(const struct client *client)
{
    if (!client->is_operator)
        return host_of(client);
    return parse(api.is_behind_gateways ? api.domain : api.address);
}

int console_address_find(const struct client *client, struct console_address *ret,
                         struct error *err)
{
    struct target domain = parse(api.domain), reached = reached_by(client);

    if (!api.port)
        return err_set(err, -ENOTSUP, NO_PORT);
    if (domain.host.is_address) /* which has no names beneath it */
        domain.host = (struct host){.name = "localhost"};
    bool is_proxied = is_behind_proxy(&domain), is_secure = api.is_secure || is_proxied;
    bool is_direct = is_local(&domain) && !is_proxied;
    struct target console = with_label(CONSOLE_LABEL, &domain);

    console.port = console.port ?: is_secure ? HTTPS_PORT : api.port;
    if (is_direct && !client->is_operator && reached.port) /* it may be a tunnel's */
        console.port = reached.port;
    uint16_t port = console.port;
    if (is_secure && port == HTTPS_PORT)
        console.port = 0;

    *ret = (struct console_address){.needs_tunnel = is_direct && !is_local(&reached)};
    snprintf(ret->origin, sizeof(ret->origin), "%s://%s", is_secure ? "https" : "http",
             target_format(&console).text);
    reached.port = reached.port ?: port;
    if (ret->needs_tunnel)
        snprintf(ret->notice, sizeof(ret->notice),
                 "%s is the browser's own machine, so open a tunnel there first, as with "
                 "'ssh -L %u:%s HOST'; or give the %s",
                 console.host.name, port, target_format(&reached).text,
                 api.is_behind_gateways ? "cluster's \"url\" a name" : "server a name by --domain");
    else if (is_proxied)
        snprintf(ret->notice, sizeof(ret->notice),
                 "your TLS proxy must serve %s too, and pass on the Host. If there is no proxy, "
                 "begin the link with http://" CONSOLE_LABEL "localhost:%u",
                 console.host.name, api.port);
    else if (lacks_certificate(console.host.name))
        snprintf(ret->notice, sizeof(ret->notice),
                 "browsers will refuse %s, since the server's certificate is not for that name; "
                 "add it to the certificate",
                 console.host.name);
    return 0;
}

/* It goes by the page's own origin, which has the port of any proxy or tunnel. */
int console_address_put_api(struct buffer *out, const struct client *client, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    const char *origin = strstr(http_get(request, "Origin") ?: "", "://");
    struct target own = origin ? parse(origin + strlen("://")) : reached_by(client);
    char *name = own.host.name;

    if (!api.port)
        return err_set(err, -ENOTSUP, NO_PORT);
    if (client->is_at_console)
        memmove(name, name + strlen(CONSOLE_LABEL), strlen(name) - strlen(CONSOLE_LABEL) + 1);
    const struct target beneath = with_label(API_LABEL, &own);
    if (lacks_certificate(name) && !lacks_certificate(beneath.host.name))
        own = beneath;
    bool is_secure = api.is_secure || console_site_is_secure(request) ||
                     http_is(request, "X-Forwarded-Proto", "https");
    buffer_printf(out, "%s://%s", is_secure ? "https" : "http", target_format(&own).text);
    return 0;
}

int console_address_redirect(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer location = {0};
    struct console_address address;

    int r = console_address_find(client, &address, err);
    if (r < 0)
        return r;
    if (address.needs_tunnel)
        return err_set(err, -EINVAL, "the console is at %s, but %s", address.origin,
                       address.notice);
    buffer_printf(&location, "Location: %s/\r\n", client->is_at_console ? "" : address.origin);
    http_link_answer(&client->link, 302, NULL, buffer_text(&location) ?: "");
    return 0;
}
