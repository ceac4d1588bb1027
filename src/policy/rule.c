#include "policy/rule.h"

#include <ctype.h>
#include <strings.h>

int rule_add_ports(struct rule *rule, const char *text, struct error *err)
{
    const char *dash = strchr(text, '-'), *last = dash ? dash + 1 : text;
    struct port_range ports = {port_parse(text, strcspn(text, "-")),
                               port_parse(last, strlen(last))};

    if (str_equal(text, "*"))
        ports = (struct port_range){1, UINT16_MAX};
    if (ports.first == 0 || ports.last < ports.first)
        return err_set(err, -EINVAL, "'%s' is not a port; write one like 443, 8000-8100 or *",
                       text);
    if (rule->port_count == RULE_MAX_PORTS)
        return err_set(err, -E2BIG, "a rule has at most %d ports or ranges", RULE_MAX_PORTS);
    rule->ports[rule->port_count++] = ports;
    return 0;
}

int rule_add_method(struct rule *rule, const char *text, struct error *err)
{
    size_t len = 0;

    while (isalpha((unsigned char)text[len]) || text[len] == '-')
        len++;
    if (len == 0 || text[len])
        return err_set(err, -EINVAL,
                       "'%s' is not an HTTP method; list each by itself, like \"GET\"", text);
    if (rule->method_count == RULE_MAX_ITEMS)
        return err_set(err, -E2BIG, "a rule has at most %d methods", RULE_MAX_ITEMS);
    rule->methods[rule->method_count++] = text;
    return 0;
}

int rule_add_path(struct rule *rule, const char *text, struct error *err)
{
    if (!path_is_plain(text) || strpbrk(text, "*?"))
        return err_set(err, -EINVAL,
                       "'%s' is not a path prefix; write one like /simple/, in ASCII, "
                       "with no wildcard, query or dot segment",
                       text);
    if (rule->path_count == RULE_MAX_ITEMS)
        return err_set(err, -E2BIG, "a rule has at most %d paths", RULE_MAX_ITEMS);
    rule->paths[rule->path_count++] = text;
    return 0;
}

static int parse_range(struct rule *rule, const char *bits_text, struct error *err)
{
    struct range *range = &rule->range;
    unsigned most = address_is_v4(&rule->host.address) ? 32 : 128;
    unsigned bits = bits_text ? port_parse(bits_text, strlen(bits_text)) : most;

    if (bits > most || (bits == 0 && !str_equal(bits_text, "0")))
        return err_set(err, -EINVAL, "the prefix length must be from 0 to %u", most);
    rule->kind = RULE_RANGE;
    *range = (struct range){rule->host.address, 128 - most + bits};
    for (unsigned bit = range->bits; bit < 128; bit++)
        range->first.bytes[bit / 8] &= (uint8_t) ~(0x80U >> bit % 8);
    if (memcmp(&range->first, &rule->host.address, sizeof(range->first)) != 0)
        return err_set(err, -EINVAL,
                       "it is ambiguous; write %s for the one address, or %s/%u for the range",
                       rule->host.name, address_format(&range->first).text, bits);
    return 0;
}

static int refuse_path(struct error *err)
{
    return err_set(err, -EINVAL,
                   "a path here is ambiguous; leave it out to allow the whole host, "
                   "or list it under \"paths\" in a policy file");
}

static int parse_hosts(struct rule *rule, char *text, struct error *err)
{
    char *after_slash = text;

    strsep(&after_slash, "/");
    if (*text == '.')
        return err_set(err, -EINVAL,
                       "it is ambiguous; write %s for that name, and *%s for those beneath it",
                       text + 1, text);
    rule->kind = str_equal(text, "*") || str_starts(text, "*.") ? RULE_SUBDOMAINS : RULE_NAME;
    if (str_equal(text, "*") && !after_slash)
        return 0;
    text += rule->kind == RULE_SUBDOMAINS && text[1] ? 2 : 0;
    if (strchr(text, '*'))
        return err_set(err, -EINVAL, "a wildcard is a whole first label, as in *.example.com");

    int r = host_parse_typed(text, strlen(text), &rule->host, err);
    if (r < 0)
        return r;
    if (rule->host.is_address && rule->kind == RULE_NAME)
        return parse_range(rule, after_slash, err);
    if (rule->host.is_address)
        return err_set(err, -EINVAL,
                       "a wildcard is for names; for addresses write a range like 10.0.0.0/8");
    return after_slash ? refuse_path(err) : 0;
}

/* Cuts `text` down to its hosts, and returns its ports or NULL. */
static const char *split_ports(char **text)
{
    char *colon = strrchr(*text, ':'), *bracket = strchr(*text, ']');

    if (**text == '[' && bracket && memchr(*text, ':', (size_t)(bracket - *text))) {
        colon = strchr(bracket, ':');
        if (bracket[1] && bracket[1] != ':' && bracket[1] != '/')
            return NULL;
        memmove(bracket, bracket + 1, strlen(bracket));
        colon = colon ? colon - 1 : NULL;
        ++*text;
    } else if (colon != strchr(*text, ':') && !(strchr(*text, '/') && strchr(*text, '/') < colon)) {
        return NULL; /* bare IPv6 */
    }
    if (colon)
        *colon++ = '\0';
    return colon;
}

/* Moves `text` past a URL's scheme, and sets the port that the scheme implies. */
static int take_scheme(struct rule *rule, char **text, const char **ret_port, struct error *err)
{
    char *mark = strstr(*text, "://");

    if (!mark)
        return 0;
    rule->plain_scheme = strncasecmp(*text, "http://", strlen("http://")) == 0;
    if (!rule->plain_scheme && strncasecmp(*text, "https://", strlen("https://")) != 0)
        return err_set(err, -EINVAL, "only http and https are known; write HOST:PORT");
    *ret_port = rule->plain_scheme ? "80" : "443";
    *text = mark + strlen("://");
    return strchr(*text, '/') ? refuse_path(err) : 0;
}

/* Changes `text`. */
static int parse_trimmed(struct rule *rule, char *text, struct error *err)
{
    const char *scheme_port = NULL;

    int r = take_scheme(rule, &text, &scheme_port, err);
    if (r < 0)
        return r;
    const char *ports = split_ports(&text) ?: scheme_port;
    r = parse_hosts(rule, text, err);
    if (r < 0)
        return r;
    return ports ? rule_add_ports(rule, ports, err) : 0;
}

int rule_parse(struct rule *rule, const char *text, struct error *err)
{
    AUTO_FREE char *copy = strdup(text + strspn(text, " \t"));

    *rule = (struct rule){.text = text};
    if (!copy)
        return err_set(err, -ENOMEM, "out of memory");
    if (strchr(copy, '@')) /* not quoted: it may hold a password */
        return err_set(err, -EINVAL, "a rule cannot hold a user name; give the host alone");
    size_t len = strlen(copy);
    while (len > 0 && strchr(" \t", copy[len - 1]))
        copy[--len] = '\0';
    if (len > 0 && copy[len - 1] == '/')
        copy[len - 1] = '\0';

    int r = parse_trimmed(rule, copy, err);
    return r < 0 ? err_wrap(err, r, "the rule '%s'", text) : 0;
}

bool rule_matches_host(const struct rule *rule, const struct host *host)
{
    if (rule->kind == RULE_RANGE || host->is_address)
        return rule->kind == RULE_RANGE && host->is_address &&
               range_contains(&rule->range, &host->address);
    if (rule->kind == RULE_NAME)
        return str_equal(rule->host.name, host->name);

    size_t len = strlen(host->name), suffix_len = strlen(rule->host.name);
    return suffix_len == 0 || (len > suffix_len && host->name[len - suffix_len - 1] == '.' &&
                               str_equal(host->name + len - suffix_len, rule->host.name));
}

bool rule_matches_port(const struct rule *rule, uint16_t port)
{
    for (size_t i = 0; i < rule->port_count; i++) {
        if (port >= rule->ports[i].first && port <= rule->ports[i].last)
            return true;
    }
    return rule->port_count == 0 && (port == 80 || port == 443);
}

bool rule_restricts_requests(const struct rule *rule)
{
    return rule->method_count > 0 || rule->path_count > 0 || rule->asks;
}

bool path_is_plain(const char *path)
{
    /* Servers differ on whether they decode these before or after they resolve dot segments. */
    static const char *const escapes[] = {"%2f", "%5c", "%2e", "%25", "%3b",
                                          "%0",  "%1",  "%c0", "%c1", "%u"};

    if (*path != '/')
        return false;
    for (const char *next = path; *next && *next != '?'; next++) {
        if (!isgraph((unsigned char)*next) || *next == '\\' || *next == '#')
            return false;
        size_t dots = strspn(next + 1, ".");
        if (*next == '/' && (next[1] == '/' || (dots > 0 && strchr("/?;", next[1 + dots]))))
            return false;
        for (size_t i = 0; *next == '%' && i < ARRAY_LEN(escapes); i++) {
            if (strncasecmp(next, escapes[i], strlen(escapes[i])) == 0)
                return false;
        }
    }
    return true;
}

/* By whole segments: /v1 covers /v1 and /v1/x, and not /v10. */
static bool path_has_prefix(const char *path, const char *prefix)
{
    size_t len = strlen(prefix);

    return str_starts(path, prefix) && (prefix[len - 1] == '/' || strchr("/?", path[len]));
}

static bool path_is(const char *path, const char *whole)
{
    return str_starts(path, whole) && strchr("?", path[strlen(whole)]);
}

bool rule_matches_method(const struct rule *rule, const char *method)
{
    for (size_t i = 0; i < rule->method_count; i++) {
        if (strcasecmp(rule->methods[i], method) == 0)
            return true;
    }
    return rule->method_count == 0;
}

bool rule_matches_path(const struct rule *rule, const char *path)
{
    for (size_t i = 0; i < rule->path_count; i++) {
        if ((rule->is_exact ? path_is : path_has_prefix)(path, rule->paths[i]) &&
            path_is_plain(path))
            return true;
    }
    return rule->path_count == 0;
}

bool rule_matches_request(const struct rule *rule, const struct http_request_line *request)
{
    return rule_matches_method(rule, request->method) && rule_matches_path(rule, request->path);
}
