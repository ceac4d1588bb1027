#include "guest/net/tun.h"

#include "base/io.h"

#include <net/if.h>

#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <linux/virtio_net.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#define NAME "cloche0"

struct endpoint tun_own_address(bool v6)
{
    return v6 ? (struct endpoint){{0xfd, 'c', 'l', 'o', 'c', 'h', [15] = 1}, 0}
              : (struct endpoint){{198, 19, 255, 1}, 0};
}

struct endpoint tun_peer_address(bool v6)
{
    struct endpoint peer = tun_own_address(v6);

    peer.address[v6 ? 15 : 3]++;
    return peer;
}

/* Sends one routing request: `body`, and one attribute. Returns -1 and sets errno. */
static int request(uint16_t type, const void *body, size_t body_len, uint16_t attribute,
                   const void *value, size_t value_len)
{
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    struct nlmsghdr header = {
        .nlmsg_len = (uint32_t)NLMSG_LENGTH(body_len + RTA_LENGTH(value_len)),
        .nlmsg_type = type,
        .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | (type == RTM_SETLINK ? 0 : NLM_F_CREATE),
    };
    struct iovec parts[] = {
        {&header, sizeof(header)},
        {(void *)body, body_len},
        {&(struct rtattr){(unsigned short)RTA_LENGTH(value_len), attribute}, sizeof(struct rtattr)},
        {(void *)value, value_len},
    };
    struct {
        struct nlmsghdr header;
        struct nlmsgerr result;
    } answer;

    if (fd < 0 || writev(fd, parts, ARRAY_LEN(parts)) < 0 || read(fd, &answer, sizeof(answer)) < 0)
        return -1;
    errno = -answer.result.error;
    return errno ? -1 : 0;
}

static int route_everything(uint32_t index, bool v6)
{
    uint8_t family = v6 ? AF_INET6 : AF_INET, len = v6 ? 16 : 4;
    const struct ifaddrmsg address = {family, 8 * len, IFA_F_NODAD, 0, index};
    const struct rtmsg route = {
        .rtm_family = family,
        .rtm_table = RT_TABLE_MAIN,
        .rtm_protocol = RTPROT_BOOT,
        .rtm_scope = v6 ? RT_SCOPE_UNIVERSE : RT_SCOPE_LINK,
        .rtm_type = RTN_UNICAST,
    };
    struct endpoint own = tun_own_address(v6);

    if (request(RTM_NEWADDR, &address, sizeof(address), IFA_LOCAL, own.address, len) < 0)
        return -1;
    return request(RTM_NEWROUTE, &route, sizeof(route), RTA_OIF, &index, sizeof(index));
}

/* Linux can leave TCP's checksums and segmenting to the interface, which then has a header before
 * each packet. Since no packet leaves the guest, neither job is ever done, just as on loopback. */
static bool offloads(const struct guest *guest)
{
    return guest->kernel != KERNEL_GVISOR;
}

ssize_t tun_read(const struct guest *guest, uint8_t data[TUN_MTU])
{
    struct virtio_net_hdr header;
    const size_t header_len = offloads(guest) ? sizeof(header) : 0;
    const struct iovec parts[] = {{&header, header_len}, {data, TUN_MTU}};

    ssize_t n = readv(guest->tun_fd, parts, ARRAY_LEN(parts));
    return n > 0 ? n - (ssize_t)header_len : n;
}

static void transmit(const struct guest *guest, struct virtio_net_hdr header, const uint8_t *data,
                     size_t len)
{
    const struct iovec parts[] = {{&header, offloads(guest) ? sizeof(header) : 0},
                                  {(void *)data, len}};

    if (writev(guest->tun_fd, parts, ARRAY_LEN(parts)) < 0)
        return;
}

void tun_write(const struct guest *guest, const uint8_t *data, size_t len)
{
    transmit(guest, (struct virtio_net_hdr){0}, data, len);
}

void tun_reflect(const struct guest *guest, const struct ip_packet *packet)
{
    const struct virtio_net_hdr unchecked = {
        .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
        .hdr_len = (uint16_t)(packet->len - packet->payload_len),
        .csum_start = (uint16_t)packet->header_len,
        .csum_offset = offsetof(struct tcphdr, check),
    };

    transmit(guest, unchecked, packet->data, packet->len);
}

int tun_create(struct guest *guest, bool *ret_has_v6, struct error *err)
{
    struct ifreq device = {.ifr_name = NAME, .ifr_flags = IFF_TUN | IFF_NO_PI};
    const uint32_t mtu = TUN_MTU;

    if (offloads(guest))
        device.ifr_flags |= IFF_VNET_HDR;
    if (guest->tun_fd < 0 || ioctl(guest->tun_fd, TUNSETIFF, &device) < 0 ||
        set_nonblocking(guest->tun_fd) < 0)
        return err_sys(err, "create the sandbox's network (the host needs /dev/net/tun)");
    /* So that our exit does not wait for the kernel to take it down. It goes with the namespace. */
    ioctl(guest->tun_fd, TUNSETPERSIST, 1);
    if (offloads(guest) &&
        ioctl(guest->tun_fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6) < 0)
        return err_sys(err, "set up the sandbox's network");

    uint32_t index = if_nametoindex(NAME);
    const struct ifinfomsg link = {
        .ifi_index = (int)index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
    if (request(RTM_SETLINK, &link, sizeof(link), IFLA_MTU, &mtu, sizeof(mtu)) < 0 ||
        route_everything(index, false) < 0)
        return err_sys(err, "set up the sandbox's network");
    *ret_has_v6 = route_everything(index, true) == 0;
    return 0;
}
