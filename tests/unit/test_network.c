/* The keeper's connections, against an agent that has been taken over. The test plays the proxy. */
#include "base/packet.h"
#include "egress/proxy_protocol.h"
#include "keeper/network.h"
#include "peer.h"

struct scene {
    struct mux mux;
    struct network network;
    int proxy;
};

static struct error err;

static void scene_init(struct scene *scene)
{
    int link[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, link), 0);
    mux_init(&scene->mux, -1, NULL, NULL);
    scene->network = (struct network){.mux = &scene->mux, .proxy = {.live = true, .fd = link[0]}};
    scene->proxy = link[1];
}

static void scene_done(struct scene *scene)
{
    scene->network.proxy.live = false;
    close_fd(&scene->network.proxy.fd);
    close_fd(&scene->proxy);
    network_close(&scene->network);
    mux_done(&scene->mux);
}

static int from_guest(struct scene *scene, uint32_t type, uint32_t id, const char *host,
                      uint32_t number)
{
    AUTO_BUFFER struct buffer body = {0};

    if (host)
        buffer_put_str(&body, host);
    buffer_put_u32(&body, number);
    struct cursor cur = cursor_over(body.data, body.len);
    return network_on_message(&scene->network, type, id, &cur, &err);
}

static bool proxy_is_asked(const struct scene *scene)
{
    AUTO_PACKET struct packet packet = {0};

    return packet_receive(scene->proxy, &packet) == 0 && packet.type == PROXY_CONNECT;
}

TEST(a_connection_opens_only_after_its_verdict)
{
    AUTO(scene_done) struct scene scene;
    AUTO_BUFFER struct buffer verdict = {0};

    scene_init(&scene);
    assert_int_equal(from_guest(&scene, MSG_OPENED, 1, NULL, true), -EPROTO);
    assert_int_equal(from_guest(&scene, MSG_CONNECT, 1, "a.test", 80), 0);
    assert_int_equal(from_guest(&scene, MSG_CONNECT, 1, "b.test", 80), -EPROTO);
    assert_int_equal(from_guest(&scene, MSG_VERDICT, 1, NULL, true), -EPROTO);
    assert_int_equal(from_guest(&scene, MSG_OPENED, 1, NULL, true), -EPROTO);

    buffer_put_u32(&verdict, 1);
    buffer_put_u32(&verdict, true);
    assert_int_equal(packet_send(scene.proxy, PROXY_VERDICT, &verdict, NULL, 0), 0);
    network_notice(&scene.network);
    assert_int_equal(from_guest(&scene, MSG_OPENED, 1, NULL, true), 0);
    assert_non_null(mux_find(&scene.mux, connection_stream(1, CONNECTION_OUT)));
    assert_int_equal(from_guest(&scene, MSG_OPENED, 1, NULL, true), -EPROTO);
}

TEST(what_is_no_target_does_not_reach_the_proxy)
{
    AUTO(scene_done) struct scene scene;

    scene_init(&scene);
    assert_int_equal(from_guest(&scene, MSG_CONNECT, 1, "a.test\r\n\x1b[2J", 80), 0);
    assert_int_equal(from_guest(&scene, MSG_CONNECT, 2, "a.test", 65536 + 80), -EPROTO);
    assert_int_equal(from_guest(&scene, MSG_CONNECT, CONNECTION_IDS, "a.test", 80), -EPROTO);
    assert_false(proxy_is_asked(&scene));
    assert_string_equal(scene.network.denials.items[0].target.text, "a.test???[2J");
    assert_int_equal(from_guest(&scene, MSG_CONNECT, 1, "a.test", 80), 0);
    assert_true(proxy_is_asked(&scene));
}

TEST(a_flood_of_connections_is_bounded)
{
    AUTO(scene_done) struct scene scene;
    size_t asked = 0;

    scene_init(&scene);
    for (uint32_t id = 0; id < 5000; id++) {
        assert_int_equal(from_guest(&scene, MSG_CONNECT, id, "a.test", 1 + id), 0);
        asked += proxy_is_asked(&scene);
    }
    assert_int_equal(asked, CONNECTIONS_MAX);
    assert_int_equal(scene.network.denials.count, DENIALS_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connection_opens_only_after_its_verdict),
        cmocka_unit_test(what_is_no_target_does_not_reach_the_proxy),
        cmocka_unit_test(a_flood_of_connections_is_bounded),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
