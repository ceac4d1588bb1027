/* The console's origin, console.DOMAIN, and how a browser shows its session there.
 *
 * Nothing of a guest's is served at that name. But guests' pages are at its siblings, from where
 * they can plant cookies, and a browser sends a host's cookies to all of its ports. So a session
 * takes two secrets: a cookie, which scripts cannot read, and a *proof*, which the page keeps in
 * its origin's storage and sends as a header. Neither is worth anything alone.
 */
#pragma once

#include "base/digest.h"
#include "base/error.h"
#include "http/head.h"

#define CONSOLE_LABEL "console."
#define CONSOLE_PROOF_HEADER "X-Cloche-Console"

/* Whole lines, for every answer at that name. */
#define CONSOLE_HEADERS                                                                    \
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "   \
    "img-src 'self'; font-src 'self'; connect-src 'self'; base-uri 'none'; "               \
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "     \
    "trusted-types 'none'\r\n"                                                             \
    "Cross-Origin-Opener-Policy: same-origin\r\n"                                          \
    "Cross-Origin-Resource-Policy: same-origin\r\n"                                        \
    "Origin-Agent-Cluster: ?1\r\n"                                                         \
    "Permissions-Policy: camera=(), geolocation=(), microphone=(), payment=(), usb=()\r\n" \
    "Referrer-Policy: no-referrer\r\n"                                                     \
    "X-Content-Type-Options: nosniff\r\n"                                                  \
    "X-Frame-Options: DENY\r\n"

/* Refuses a request that another origin's page has made, unless it only opens the console. */
int console_site_check_origin(const struct http_head *request, struct error *err);
/* Whether the page that sent the request was loaded by HTTPS, perhaps from a proxy. */
bool console_site_is_secure(const struct http_head *request);

/* Appends a Set-Cookie line. A `life_s` of 0 removes the cookie. */
void console_site_put_cookie(struct buffer *out, const struct http_head *request, bool is_secure,
                             const char *value, int64_t life_s);
/* Whether one of the request's cookies is the console's, with a value that has this digest. */
bool console_site_has_cookie(const struct http_head *request, const char *digest);
/* Takes the cookie and the proof out of a request that goes to a guest. */
void console_site_strip(struct http_head *request);
