#include "net/console_site.h"

#include "http/link.h"
#include "policy/target.h"

#include <inttypes.h>
#include <strings.h>

#define COOKIE_NAME "cloche-console"
#define SECURE_PREFIX "__Host-" /* browsers let no other host set such a cookie */

static bool read_host(const struct http_head *request, struct target *ret)
{
    const char *text = http_get(request, "Host") ?: "";

    return target_parse(text, strlen(text), ret);
}

/* A proxy may have left the port out of the Host. */
static bool is_own_origin(const struct http_head *request, const char *origin)
{
    const char *authority = strstr(origin, "://");
    struct target own, given;

    if (!authority || !read_host(request, &own))
        return false;
    authority += strlen("://");
    if (!target_parse(authority, strlen(authority), &given))
        return false;
    uint16_t usual_port = console_site_is_secure(request) ? 443 : 80;
    return str_equal(own.host.name, given.host.name) &&
           (!own.port || own.port == (given.port ?: usual_port));
}

int console_site_check_origin(const struct http_head *request, struct error *err)
{
    const char *origin = http_get(request, "Origin");
    const char *site = http_get(request, "Sec-Fetch-Site") ?: "none";
    bool opens_page = str_equal(request->method, "GET") && http_path_is(request->text, "/");
    bool is_foreign = !str_equal(site, "same-origin") && !str_equal(site, "none");

    if ((origin && !is_own_origin(request, origin)) || (is_foreign && !opens_page))
        return err_set(err, -EPERM, "the console takes requests only from its own page");
    return 0;
}

bool console_site_is_secure(const struct http_head *request)
{
    return str_starts(http_get(request, "Origin") ?: "", "https://");
}

/* The name has the port, so that two servers' consoles on one host keep their own cookies. */
void console_site_put_cookie(struct buffer *out, const struct http_head *request, bool is_secure,
                             const char *value, int64_t life_s)
{
    struct target own = {0};

    read_host(request, &own);
    buffer_printf(out,
                  "Set-Cookie: %s" COOKIE_NAME "-%u=%s; Path=/; Max-Age=%" PRId64
                  "; HttpOnly; SameSite=Strict%s\r\n",
                  is_secure ? SECURE_PREFIX : "", own.port, value, life_s,
                  is_secure ? "; Secure" : "");
}

/* One NAME=VALUE of a Cookie header. */
struct cookie {
    const char *text;
    size_t len;
    bool is_ours;
};

static bool next_cookie(const char **rest, struct cookie *ret)
{
    const char *text = *rest + strspn(*rest, "; \t");

    *ret = (struct cookie){
        .text = text,
        .len = strcspn(text, ";"),
        .is_ours = str_starts(text, COOKIE_NAME) || str_starts(text, SECURE_PREFIX COOKIE_NAME),
    };
    *rest = text + ret->len;
    return ret->len > 0;
}

static bool has_value(const struct cookie *cookie, const char *digest)
{
    const char *equals = memchr(cookie->text, '=', cookie->len);

    if (!equals)
        return false;
    size_t len = cookie->len - (size_t)(equals + 1 - cookie->text);
    return str_equal(digest_of(equals + 1, len).text, digest);
}

/* All are tried, so that one which a guest's page has planted cannot hide the true one. */
bool console_site_has_cookie(const struct http_head *request, const char *digest)
{
    struct cookie cookie;

    EACH_HEADER (header, request) {
        if (strcasecmp(header->name, "Cookie") != 0)
            continue;
        for (const char *rest = header->value; next_cookie(&rest, &cookie);) {
            if (cookie.is_ours && has_value(&cookie, digest))
                return true;
        }
    }
    return false;
}

/* The application's own cookies stay as they were sent. */
static void cut_out_cookies(char *value)
{
    struct cookie cookie;

    for (const char *rest = value; next_cookie(&rest, &cookie);) {
        if (!cookie.is_ours)
            continue;
        char *start = value + (cookie.text - value);
        rest += strspn(rest, "; \t");
        while (!*rest && start > value && strchr("; \t", start[-1]))
            start--;
        memmove(start, rest, strlen(rest) + 1);
        rest = start;
    }
}

void console_site_strip(struct http_head *request)
{
    bool has_others = false;

    EACH_HEADER (header, request) {
        if (strcasecmp(header->name, "Cookie") != 0)
            continue;
        cut_out_cookies(header->value);
        has_others |= *header->value != '\0';
    }
    if (!has_others)
        http_remove(request, "Cookie");
    http_remove(request, CONSOLE_PROOF_HEADER);
}
