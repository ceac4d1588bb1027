/* RFC 1035, section 4.1. */
#include "guest/net/dns.h"

#include "base/buffer.h"

#include <arpa/nameser.h>
#include <ctype.h>

/* Agents' fetch tools refuse a name whose address is in any of IANA's special ranges. So a public
 * name gets one in 28.18.0.0/16, part of a block that the US Department of Defense holds and has no
 * public services in. A private name gets one in 198.18.0.0/16, which is set aside for benchmarks,
 * so that those tools still refuse it. */
#define PUBLIC_NETWORK 0x1c120000
#define PRIVATE_NETWORK 0xc6120000
#define HOST_BITS 0xffff
#define ADDRESS_COUNT (15 * DNS_MAX_NAMES)
#define TTL_S 60

#define IS_ANSWER 0x80
#define OPCODE 0x78
#define RECURSION_DESIRED 0x01
#define RECURSION_AVAILABLE 0x80

/* Returns false for a name that no policy could hold. A question is never compressed. */
static bool take_name(struct cursor *cur, struct dns_name *name)
{
    bool valid = true;
    size_t len = 0;

    for (const uint8_t *size; (size = cursor_take(cur, 1)) && *size;) {
        const uint8_t *label = cursor_take(cur, *size);
        if (!label || *size > NS_MAXLABEL || len + (len > 0) + *size >= sizeof(name->text)) {
            cur->failed = true;
            break;
        }
        if (len > 0)
            name->text[len++] = '.';
        for (size_t i = 0; i < *size; i++) {
            valid &= isalnum(label[i]) || label[i] == '-' || label[i] == '_';
            name->text[len++] = (char)tolower(label[i]);
        }
    }
    name->text[len] = '\0';
    return valid && len > 0;
}

static bool is_private(const struct dns *dns, const char *name)
{
    static const char *const endings[] = {
        ".internal", ".local", ".localhost", ".localdomain", ".home.arpa", ".lan", ".corp", ".home",
    };

    for (const char **pinned = dns->private_names; pinned && *pinned; pinned++) {
        if (str_equal(*pinned, name))
            return true;
    }
    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        size_t len = strlen(endings[i]);
        if (strlen(name) > len && str_equal(name + strlen(name) - len, endings[i]))
            return true;
    }
    return !strchr(name, '.');
}

static bool assign_address(struct dns *dns, struct dns_name *name)
{
    if (!dns->names && !(dns->names = calloc(DNS_MAX_NAMES, sizeof(*dns->names))))
        return false;
    for (uint32_t i = 0; i < MIN(dns->issued, DNS_MAX_NAMES); i++) {
        if (str_equal(dns->names[i].text, name->text)) {
            name->address = dns->names[i].address;
            return true;
        }
    }
    name->address = is_private(dns, name->text) ? PRIVATE_NETWORK : PUBLIC_NETWORK;
    name->address += 1 + dns->issued % ADDRESS_COUNT;
    dns->names[dns->issued++ % DNS_MAX_NAMES] = *name;
    return true;
}

size_t dns_answer(struct dns *dns, uint8_t message[DNS_MAX_MESSAGE], size_t len)
{
    static const uint8_t wants_address[] = {0, ns_t_a, 0, ns_c_in};
    /* Its name points to the question's. */
    static const uint8_t record[] = {0xc0, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in,
                                     0,    0,           0, TTL_S,  0, 4};
    struct cursor cur = cursor_over(message, len);
    struct dns_name name = {0};

    const uint8_t *header = cursor_take(&cur, NS_HFIXEDSZ);
    bool valid = take_name(&cur, &name);
    const uint8_t *kind = cursor_take(&cur, sizeof(wants_address));
    if (!header || !kind || header[2] & (IS_ANSWER | OPCODE) || header[4] != 0 || header[5] != 1)
        return 0;

    /* Any other type has no records, which sends clients to IPv4. The host picks the real family.
     */
    bool answered = valid && memcmp(kind, wants_address, sizeof(wants_address)) == 0 &&
                    assign_address(dns, &name);
    message[2] = IS_ANSWER | (message[2] & RECURSION_DESIRED);
    message[3] = RECURSION_AVAILABLE | (valid ? ns_r_noerror : ns_r_nxdomain);
    memset(message + 6, 0, 6);
    message[7] = answered;
    if (!answered)
        return cur.pos;

    uint32_t address = htobe32(name.address);
    memcpy(message + cur.pos, record, sizeof(record));
    memcpy(message + cur.pos + sizeof(record), &address, sizeof(address));
    return cur.pos + sizeof(record) + sizeof(address);
}

const char *dns_name_of(const struct dns *dns, const uint8_t address[4])
{
    uint32_t number;

    memcpy(&number, address, sizeof(number));
    number = be32toh(number);
    const struct dns_name *name =
        dns->names ? &dns->names[((number - 1) & HOST_BITS) % DNS_MAX_NAMES] : NULL;
    return name && name->address == number && number ? name->text : NULL;
}
