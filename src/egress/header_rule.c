#include "egress/header_rule.h"

#include "egress/foreign.h"
#include "policy/secret.h"

#include <ctype.h>
#include <strings.h>

#define OPENING "${e2b.secrets."
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define SCHEME_MAX_BYTES 30

/* These say where a request goes, where it ends, or what the connection becomes. */
static const char *const reserved_names[] = {
    "Host",       "Content-Length",   "Transfer-Encoding",   "Connection", "Upgrade",
    "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "TE",         "Trailer",
    "Expect",
};

int header_rule_parse_host(struct rule *where, const char *host, struct error *err)
{
    *where = (struct rule){0};
    int r = rule_parse(where, host, err);
    if (r < 0)
        return r;
    if (where->kind == RULE_RANGE ? where->range.bits < 128 : !*where->host.name)
        return err_set(err, -EINVAL, "a rule is for one host, or for *.NAME");
    if (where->plain_scheme)
        return err_set(err, -EINVAL, "rules apply only to HTTPS; leave out http://");
    return 0;
}

bool header_rule_find_reference(const char *text, struct secret_reference *ret_reference)
{
    const char *start = strstr(text, OPENING);

    if (!start)
        return false;
    const char *name = start + strlen(OPENING);
    size_t len = strcspn(name, "{}");
    if (name[len] != '}' || len == 0 || len >= sizeof(ret_reference->name))
        return false;
    *ret_reference = (struct secret_reference){start, name + len + 1, "", str_starts(name, "v2.")};
    memcpy(ret_reference->name, name, len);
    return true;
}

const char *header_rule_literal_credential(const char *name, const char *value)
{
    if (!foreign_is_credential_header(name) || strstr(value, OPENING))
        return NULL;
    value += strspn(value, " \t");
    size_t word = strspn(value, LETTERS "-");
    if (word <= SCHEME_MAX_BYTES && value[word] == ' ')
        value += word + strspn(value + word, " ");
    return *value ? value : NULL;
}

static int check_name(const char *name, struct error *err)
{
    size_t len = strspn(name, LETTERS "0123456789!#$%&'*+-.^_`|~");

    if (len == 0 || name[len] || len > HEADER_RULE_NAME_BYTES)
        return err_set(err, -EINVAL,
                       "a header's name has 1 to %d letters, digits and hyphens, like X-API-Key",
                       HEADER_RULE_NAME_BYTES);
    for (size_t i = 0; i < ARRAY_LEN(reserved_names); i++) {
        if (strcasecmp(name, reserved_names[i]) == 0)
            return err_set(err, -EINVAL,
                           "a rule cannot set %s, which routes or frames the request; leave it out",
                           reserved_names[i]);
    }
    return 0;
}

static int check_value(const char *name, const char *value, struct error *err)
{
    struct secret_reference reference;
    const char *rest = value;

    if (strlen(value) > SECRET_MAX_BYTES)
        return err_set(err, -ERANGE, "it has over %d bytes", (int)SECRET_MAX_BYTES);
    for (const char *next = value; *next; next++) {
        if (iscntrl((uint8_t)*next) && *next != '\t')
            return err_set(err, -EINVAL, "it holds a line break or another control character");
    }
    while (header_rule_find_reference(rest, &reference))
        rest = reference.end;
    if (strstr(rest, OPENING))
        return err_set(err, -EINVAL, "write a secret in it as " OPENING "NAME}");
    if (strstr(value, "${e2b.identity."))
        return err_set(err, -ENOTSUP, "Cloche issues no identity tokens; use a stored secret");

    const char *credential = header_rule_literal_credential(name, value);
    return credential ? secret_check_value(credential, strlen(credential), err) : 0;
}

int header_rule_check(const char *name, const char *value, struct error *err)
{
    int r = check_name(name, err);
    if (r < 0)
        return r;
    r = check_value(name, value, err);
    return r < 0 ? err_wrap(err, r, "the header %s", name) : 0;
}
