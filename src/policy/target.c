#include "policy/target.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <idn2.h>

#define LABEL_MAX_BYTES 63

static bool is_name(const char *name)
{
    for (;; name++) {
        size_t len = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (len == 0 || len > LABEL_MAX_BYTES)
            return false;
        name += len;
        if (*name != '.')
            return *name == '\0';
    }
}

/* No top-level domain is a number. */
static bool ends_in_number(const char *name)
{
    const char *last = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    bool hexadecimal = str_starts(last, "0x");

    last += hexadecimal ? 2 : 0;
    return last[strspn(last, hexadecimal ? "0123456789abcdef" : "0123456789")] == '\0';
}

bool host_parse(const char *text, size_t len, struct host *ret)
{
    struct host host = {0};
    struct in_addr v4;

    if (len > 0 && text[len - 1] == '.' && !memchr(text, ':', len))
        len--;
    if (len >= sizeof(host.name) || memchr(text, '\0', len))
        return false;
    for (size_t i = 0; i < len; i++)
        host.name[i] = (char)tolower((unsigned char)text[i]);

    host.is_address = address_parse(host.name, &host.address);
    if (!host.is_address && !is_name(host.name))
        return false;
    if (!host.is_address && ends_in_number(host.name)) { /* 2130706433, 0x7f.1, 0177.0.0.1 */
        if (!inet_aton(host.name, &v4))
            return false;
        host.is_address = true;
        host.address = address_from_v4(&v4);
    }
    if (host.is_address)
        snprintf(host.name, sizeof(host.name), "%s", address_format(&host.address).text);
    *ret = host;
    return true;
}

uint16_t port_parse(const char *text, size_t len)
{
    uint32_t port = 0;

    for (size_t i = 0; i < len; i++) {
        port = port * 10 + (uint32_t)(text[i] - '0');
        if (!isdigit((unsigned char)text[i]) || port == 0 || port > UINT16_MAX)
            return 0;
    }
    return (uint16_t)port;
}

bool target_parse(const char *text, size_t len, struct target *ret)
{
    const char *end = text + len;
    bool bracketed = len > 0 && *text == '[';
    const char *host = text + bracketed;
    const char *host_end = memchr(text, bracketed ? ']' : ':', len);

    if (bracketed && (!host_end || !memchr(host, ':', (size_t)(host_end - host))))
        return false;
    host_end = host_end ?: end;
    const char *rest = host_end + bracketed;
    ret->port = rest < end && *rest == ':' ? port_parse(rest + 1, (size_t)(end - rest - 1)) : 0;
    return (rest == end || ret->port) && host_parse(host, (size_t)(host_end - host), &ret->host);
}

struct target_text target_format(const struct target *target)
{
    struct target_text out;
    bool v6 = strchr(target->host.name, ':');

    snprintf(out.text, sizeof(out.text), "%s%s%s:%u", v6 ? "[" : "", target->host.name,
             v6 ? "]" : "", target->port);
    return out;
}

static bool is_ascii(const char *text)
{
    while (*text && isascii(*text))
        text++;
    return !*text;
}

int host_parse_typed(const char *text, size_t len, struct host *ret, struct error *err)
{
    AUTO_FREE char *typed = strndup(text, len);
    AUTO_FREE char *ascii = NULL;
    struct address plain;

    if (!typed)
        return err_set(err, -ENOMEM, "out of memory");
    if (!is_ascii(typed)) {
        int status = idn2_to_ascii_8z(typed, &ascii, IDN2_NFC_INPUT | IDN2_NONTRANSITIONAL);
        if (status != IDN2_OK)
            return err_set(err, -EINVAL,
                           "'%s' is not a valid international name (%s); write it in its xn-- form",
                           typed, idn2_strerror(status));
    }
    const char *name = ascii ?: typed;
    if (!host_parse(name, strlen(name), ret))
        return err_set(err, -EINVAL, "'%s' is not a host name or an address", typed);
    if (ret->is_address && !address_parse(name, &plain))
        return err_set(err, -EINVAL, "'%s' is ambiguous; if you mean the address %s, write that",
                       typed, ret->name);
    return 0;
}
