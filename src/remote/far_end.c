#include "remote/far_end.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/paths.h"
#include "net/endpoint.h"

#include <ctype.h>
#include <pthread.h>
#include <strings.h>

#define CONNECT_S 15
#define KEEP_ALIVE_S 10 /* with three probes as far apart, a silent server is given up in 40 s */
#define KEPT_MAX 4
#define KEPT_MS 30000 /* well within the time for which a server keeps an idle connection */
#define BLANKS " \t\r\n"
#define KEY_MAX_BYTES 256

static struct endpoint server;
static char url[sizeof("https://") + sizeof(server.authority)];
static char key[KEY_MAX_BYTES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    int fd;
    uint64_t until_ms;
} kept[KEPT_MAX];
static size_t kept_count;

/* Without the blanks at its ends, such as the CR that a file of variables from Windows leaves. */
static char *read_variable(const char *name)
{
    const char *value = getenv(name) ?: "";

    value += strspn(value, BLANKS);
    size_t len = strlen(value);
    while (len > 0 && strchr(BLANKS, value[len - 1]))
        len--;
    return strndup(value, len);
}

/* No error quotes the value, which may be the key by mistake, or have a password. */
static int read_url(struct error *err)
{
    AUTO_FREE char *text = read_variable(URL_VARIABLE);

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    for (char *letter = text; isalpha((unsigned char)*letter); letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (strchr("'\"", *text ?: ' '))
        return err_set(err, -EINVAL, URL_VARIABLE " has quotes as part of its value; remove them");
    if (!str_starts(text, "http://") && !str_starts(text, "https://"))
        return err_set(err, -EINVAL,
                       URL_VARIABLE " has no scheme that Cloche speaks; begin it with https://, or "
                                    "with http:// for a server that has no certificate");
    if (strchr(text, '@'))
        return err_set(err, -EINVAL,
                       URL_VARIABLE " has a user's name in it; leave that out, and give the key "
                                    "in " KEY_VARIABLE);
    if (endpoint_parse(text, &server, err) < 0)
        return err_set(err, -EINVAL,
                       URL_VARIABLE " has no valid host and port; write it like "
                                    "https://cloche.example.com:7070");
    snprintf(url, sizeof(url), "%s://%s", server.is_secure ? "https" : "http", server.authority);
    if (server.path[strspn(server.path, "/")])
        return err_set(err, -EINVAL, URL_VARIABLE " has a path; write only %s", url);
    return 0;
}

static int read_key(struct error *err)
{
    AUTO_FREE char *text = read_variable(KEY_VARIABLE);

    if (!text)
        return err_set(err, -ENOMEM, "out of memory");
    bool is_key = *text && strlen(text) < sizeof(key);
    for (const char *letter = text; *letter; letter++)
        is_key &= isalnum((unsigned char)*letter) || strchr("_-", *letter);
    if (!is_key)
        return err_set(err, -EINVAL,
                       KEY_VARIABLE " is not a key, which is one word of letters, digits and _ "
                                    "with no quotes; copy it as 'cloche key create' printed it");
    snprintf(key, sizeof(key), "%s", text);
    return 0;
}

/* OpenSSL would read SSL_CERT_FILE by itself, but says nothing if it cannot. */
static int read_authorities(struct error *err)
{
    AUTO_FREE char *file = read_variable("SSL_CERT_FILE");
    bool has_file = file && *file;

    if (has_file && access(file, R_OK) < 0)
        return err_sys(err, "SSL_CERT_FILE: read %s", file);
    int r = tls_context(&(struct tls_files){.authority = has_file ? file : NULL}, false,
                        &server.tls, err);
    if (r < 0)
        return err_wrap(err, r, "SSL_CERT_FILE");
    SSL_CTX_set_default_verify_dir(server.tls);
    return 0;
}

int far_end_init(struct error *err)
{
    int r = read_url(err);
    if (r < 0)
        return r;
    r = read_key(err);
    if (r < 0)
        return r;
    return server.is_secure ? read_authorities(err) : 0;
}

const char *far_end_url(void)
{
    return url;
}

static int explain_tls(int code, struct error *err)
{
    static const char *const fixes[][2] = {
        {"issuer", "its authority is unknown; set SSL_CERT_FILE to that authority's certificate"},
        {"self-signed",
         "its authority is unknown; set SSL_CERT_FILE to that authority's certificate"},
        {"mismatch", "its certificate is for another name; put that name in " URL_VARIABLE},
        {"wrong version", "that port does not speak HTTPS; begin " URL_VARIABLE " with http://"},
    };
    const struct error cause = *err;

    for (size_t i = 0; i < ARRAY_LEN(fixes); i++) {
        if (strstr(cause.text, fixes[i][0]))
            return err_set(err, code, "%s: %s (%s)", url, fixes[i][1], cause.text);
    }
    return err_wrap(err, code, "%s", url);
}

static int connect_anew(struct error *err)
{
    struct endpoint where = server;
    const char *last = strrchr(server.target.host.name, '.');

    /* Every name beneath localhost is this host's (RFC 6761), but the C library does not know. */
    if (last && str_equal(last, ".localhost"))
        strcpy(where.target.host.name, "localhost");
    int fd = endpoint_connect_tcp(&where, CONNECT_S, err);
    if (fd < 0) {
        const struct error cause = *err;
        return err_set(err, fd, "%s; check " URL_VARIABLE ", and that its server is running",
                       cause.text);
    }
    set_keepalive(fd, KEEP_ALIVE_S, KEEP_ALIVE_S, 3);
    if (!server.is_secure)
        return fd;
    fd = tls_start(server.tls, fd, server.target.host.name, err);
    return fd < 0 ? explain_tls(fd, err) : fd;
}

/* Returns -1 if none is left. */
static int take_kept(void)
{
    int fd = -1;

    pthread_mutex_lock(&lock);
    while (fd < 0 && kept_count > 0) {
        fd = kept[--kept_count].fd;
        if (clock_ms() > kept[kept_count].until_ms ||
            http_link_is_stirred(&(struct http_link){.fd = fd}))
            close_fd(&fd);
    }
    pthread_mutex_unlock(&lock);
    return fd;
}

int far_end_take(struct http_link *link, struct error *err)
{
    int fd = take_kept();

    if (fd < 0)
        fd = connect_anew(err);
    if (fd < 0)
        return fd;
    return http_link_init(link, fd, HTTP_RESPONSES) ? 0 : err_set(err, -ENOMEM, "out of memory");
}

void far_end_keep(struct http_link *link)
{
    if (link->fd < 0 || !http_link_can_go_on(link) || http_link_is_stirred(link))
        return;
    pthread_mutex_lock(&lock);
    if (kept_count < KEPT_MAX) {
        kept[kept_count].fd = take_fd(&link->fd);
        kept[kept_count++].until_ms = clock_ms() + KEPT_MS;
    }
    pthread_mutex_unlock(&lock);
}

int far_end_address(struct http_head *request, struct error *err)
{
    if (!http_set(request, "Host", server.authority) || !http_set(request, "X-API-Key", key))
        return err_set(err, -ENOMEM, "out of memory");
    return 0;
}

int far_end_was_silent(struct error *err)
{
    return err_set(err, -ECONNABORTED, "%s closed the connection without an answer in HTTP%s", url,
                   server.is_secure ? ""
                                    : "; if that port speaks HTTPS, begin " URL_VARIABLE
                                      " with https://");
}

int far_end_check_answer(const struct http_head *response, struct error *err)
{
    const char *type = http_get(response, "Content-Type") ?: "";
    bool is_empty = response->status == 101 || response->status == 204;

    if (response->status / 100 == 3)
        return err_set(err, -EPROTO,
                       "%s sends us on to '%.200s', and the key goes only where " URL_VARIABLE
                       " says; put the server's own address there",
                       url, http_get(response, "Location") ?: "");
    if (!is_empty && strncasecmp(type, "application/", strlen("application/")) != 0)
        return err_set(err, -EPROTO,
                       "%s answered %u, but not as Cloche does; check " URL_VARIABLE
                       ", and any proxy in front of the server",
                       url, response->status);
    if (response->status == 401)
        return err_set(err, -ENOKEY,
                       "%s does not know the key in " KEY_VARIABLE ": it is wrong, or was revoked; "
                       "its operator can make one with 'cloche key create OWNER'",
                       url);
    return 0;
}
