/* What a workload can send to the agent: a query to its name server, or a packet to its interface.
 */
#include "fuzz.h"
#include "guest/net/dns.h"
#include "guest/net/ip.h"
#include "policy/target.h"

static void try_query(const uint8_t *data, size_t size)
{
    static struct dns dns;
    uint8_t message[DNS_MAX_MESSAGE];

    size = MIN(size, sizeof(message));
    memcpy(message, data, size);
    size_t len = dns_answer(&dns, message, size);
    fuzz_require(len <= sizeof(message));
    if (len > 0 && message[7] == 1) {
        const char *name = dns_name_of(&dns, message + len - 4);
        fuzz_require(name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.")]);
    }
}

static void try_packet(const uint8_t *data, size_t size)
{
    AUTO_FREE uint8_t *copy = malloc(size + 1);
    uint8_t reply[IP_REFUSAL_BYTES];
    struct ip_packet packet, changed;

    memcpy(copy, data, size);
    if (!ip_parse(copy, size, &packet))
        return;
    fuzz_require(ip_refusal(&packet, reply) <= sizeof(reply));
    if (packet.protocol != IPPROTO_TCP)
        return;
    struct endpoint from = packet.from, to = packet.to;
    ip_readdress(&packet, &to, &from);
    fuzz_require(ip_parse(copy, size, &changed) && endpoint_equal(&changed.to, &from));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    try_query(data, size);
    try_packet(data, size);
    return 0;
}
