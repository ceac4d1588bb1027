#include "egress/foreign.h"

#include "base/encoding.h"
#include "egress/sigv4.h"

#include <ctype.h>
#include <strings.h>

/* Beside a placeholder as the user, services ask for a word like x-oauth-basic. No key is so short.
 */
#define FILLER_MAX_BYTES 15

/* Names are compared by their letters and digits alone, in lower case. */
static const char *const header_endings[] = {
    "authorization",  "auth",         "cookie",      "apikey",
    "accesskey",      "authkey",      "secretkey",   "subscriptionkey",
    "applicationkey", "functionskey", "token",       "secret",
    "password",       "credential",   "credentials", NULL,
};
static const char *const harmless_endings[] = {"idempotencytoken", "clienttoken",
                                               "continuationtoken", "csrftoken", NULL};
static const char *const parameters[] = {
    "apikey",
    "accesstoken",
    "authtoken",
    "privatetoken",
    "oauthtoken",
    "token",
    "key",
    "sig",
    "clientsecret",
    "password",
    "awsaccesskeyid",
    "xamzcredential",
    "xamzsecuritytoken",
    "xgoogcredential",
    "googleaccessid",
    NULL,
};

/* Returns the entry of `list` that the name is, or that it ends with. */
static const char *find_name(const char *name, size_t len, const char *const *list, bool by_ending)
{
    char letters[64];
    size_t first = sizeof(letters) - 1;

    letters[first] = '\0';
    while (len-- > 0 && first > 0) {
        if (isalnum((uint8_t)name[len]))
            letters[--first] = (char)tolower((uint8_t)name[len]);
    }
    for (size_t count = sizeof(letters) - 1 - first; *list; list++) {
        size_t size = strlen(*list);
        if ((by_ending ? size <= count : size == count) &&
            str_equal(letters + first + count - size, *list))
            return *list;
    }
    return NULL;
}

static bool holds_only(const char *value, const char *placeholder)
{
    size_t word = strspn(value, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"),
           len = strlen(placeholder);
    const char *rest = value + word + strspn(value + word, " =");
    AUTO_BUFFER struct buffer login = {0};
    struct sigv4_scope scope;

    /* Alone, or after a scheme or a cookie's name. */
    if (str_equal(value, placeholder) ||
        (rest > value + word && word <= 2 * FILLER_MAX_BYTES && str_equal(rest, placeholder)))
        return true;
    if (sigv4_parse(value, &scope))
        return str_equal(scope.key_id, placeholder);
    if (strncasecmp(value, "Basic ", strlen("Basic ")) != 0 ||
        !base64_take(&login, rest, strlen(rest)))
        return false;

    const char *user = buffer_text(&login),
               *colon = user && strlen(user) == login.len ? strchr(user, ':') : NULL;
    return colon && (str_equal(colon + 1, placeholder) ||
                     (colon == user + len && str_starts(user, placeholder) &&
                      strlen(colon + 1) <= FILLER_MAX_BYTES));
}

static const char *foreign_parameter(const char *target)
{
    for (const char *next = strchr(target, '?'); next; next = strpbrk(next + 1, "&;")) {
        AUTO_BUFFER struct buffer name = {0};
        percent_take(&name, next + 1, strcspn(next + 1, "=&;"), true);
        if (name.failed || find_name((char *)name.data, name.len, parameters, false))
            return "its query";
    }
    return NULL;
}

/* A browser can set no header on a WebSocket, so APIs take a key among its subprotocols: in one,
 * after a mark, or as the one that follows a word like "token". */
static bool has_foreign_protocol(const char *list, const struct placeholder *placeholders,
                                 size_t count)
{
    static const char *const marks[] = {"api-key.", "apikey.", "bearer."};
    static const char *const words[] = {"token",  "accesstoken",   "apikey",
                                        "bearer", "authorization", NULL};
    bool is_key = false;

    for (size_t len; *(list += strspn(list, ", \t")); list += len) {
        len = strcspn(list, ", \t");
        AUTO_FREE char *item = strndup(list, len);
        if (!item)
            return true;
        const char *key = is_key ? item : NULL;
        for (size_t i = 0; !key && i < ARRAY_LEN(marks); i++) {
            const char *mark = strcasestr(item, marks[i]);
            key = mark ? mark + strlen(marks[i]) : NULL;
        }
        bool ours = !key;
        for (size_t i = 0; !ours && i < count; i++)
            ours = str_equal(key, placeholders[i].text);
        if (!ours)
            return true;
        is_key = !key && find_name(item, len, words, false);
    }
    return false;
}

bool foreign_is_credential_header(const char *name)
{
    return find_name(name, strlen(name), header_endings, true) &&
           !find_name(name, strlen(name), harmless_endings, true);
}

const char *foreign_credential(const struct http_head *request,
                               const struct placeholder *placeholders, size_t count)
{
    EACH_HEADER (header, request) {
        bool ours = !*header->value || !foreign_is_credential_header(header->name);
        for (size_t i = 0; !ours && i < count; i++)
            ours = holds_only(header->value, placeholders[i].text);
        if (!ours || (strcasecmp(header->name, "Sec-WebSocket-Protocol") == 0 &&
                      has_foreign_protocol(header->value, placeholders, count)))
            return header->name;
    }
    return foreign_parameter(request->text);
}
