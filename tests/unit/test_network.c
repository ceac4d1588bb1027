/* Connections, against an agent or a relay that has been taken over. The test plays the proxy. */
#include "egress/proxy_protocol.h"
#include "halves.h"
#include "peer.h"

struct scene {
    struct halves halves;
    int proxy;
};

static struct error err;

static void scene_init(struct scene *scene)
{
    int link[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, link), 0);
    halves_init(&scene->halves, -1);
    scene->halves.network.proxy = (struct proxy_jail){
        .live = true, .fd = link[0], .log_fd = -1, .jail.pidfd = -1, .cgroup = CGROUP_NONE};
    scene->proxy = link[1];
}

static void scene_done(struct scene *scene)
{
    halves_done(&scene->halves);
    close_fd(&scene->proxy);
}

static int to_relay(struct scene *scene, uint32_t type, uint32_t id, const char *host,
                    uint32_t number)
{
    AUTO_BUFFER struct buffer body = {0};
    const struct mux *mux = &scene->halves.relay.mux;

    if (host)
        buffer_put_str(&body, host);
    buffer_put_u32(&body, number);
    struct cursor cur = cursor_over(body.data, body.len);
    return mux->on_message(mux->context, type, id, &cur, &err);
}

static int from_guest(struct scene *scene, uint32_t type, uint32_t id, const char *host,
                      uint32_t number)
{
    int r = to_relay(scene, type, id, host, number);

    assert_int_equal(halves_turn(&scene->halves, &err), 0);
    return r;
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
    network_notice(&scene.halves.network);
    assert_int_equal(halves_turn(&scene.halves, &err), 0);
    assert_int_equal(from_guest(&scene, MSG_OPENED, 1, NULL, true), 0);
    assert_non_null(mux_find(&scene.halves.relay.mux, connection_stream(1, CONNECTION_OUT)));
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
    assert_string_equal(scene.halves.network.denials.items[0].target.text, "a.test???[2J");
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
    assert_int_equal(scene.halves.network.denials.count, DENIALS_MAX);
}

TEST(refusals_that_outrun_the_keeper_are_counted)
{
    AUTO(scene_done) struct scene scene;
    const struct denials *denials = &scene.halves.network.denials;

    scene_init(&scene);
    for (uint32_t port = 1; port <= 5000; port++)
        assert_int_equal(to_relay(&scene, MSG_DATAGRAM, 0, "a.test", port), 0);
    assert_int_equal(relay_link_poll(&scene.halves.machine.link, NULL, 0, 0, &err), 0);
    for (int i = 0; i < 200; i++)
        assert_int_equal(halves_turn(&scene.halves, &err), 0);
    assert_int_equal(denials->count + denials->dropped, 5000);
}

static int from_relay(struct scene *scene, uint32_t port, const char *host)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_u32(&body, 1);
    buffer_put_u32(&body, port);
    buffer_put_str(&body, host);
    buffer_put_str(&body, "a target");
    struct cursor cur = cursor_over(body.data, body.len);
    return network_on_request(&scene->halves.network, RELAY_CONNECT, &cur, &err);
}

TEST(the_keeper_does_not_rely_on_the_relays_checks)
{
    AUTO(scene_done) struct scene scene;
    char long_name[RELAY_TEXT_BYTES + 1] = "";
    size_t asked = 0;

    scene_init(&scene);
    assert_int_equal(from_relay(&scene, 80, "a.test\r\n"), -EPROTO);
    assert_int_equal(from_relay(&scene, 65536 + 80, "a.test"), -EPROTO);
    assert_int_equal(from_relay(&scene, 80, memset(long_name, 'a', RELAY_TEXT_BYTES)), -EPROTO);
    assert_false(proxy_is_asked(&scene));
    for (int i = 0; i < 2 * CONNECTIONS_MAX; i++) {
        assert_int_equal(from_relay(&scene, 80, "a.test"), 0);
        asked += proxy_is_asked(&scene);
    }
    assert_int_equal(asked, CONNECTIONS_MAX);
}

static bool proxy_outlives_denial(size_t reason_bytes)
{
    AUTO(scene_done) struct scene scene;
    AUTO_BUFFER struct buffer denial = {0};
    char reason[1024] = "";

    scene_init(&scene);
    buffer_put_str(&denial, "a.test:80");
    buffer_put_str(&denial, memset(reason, 'a', reason_bytes));
    buffer_put_str(&denial, "");
    assert_int_equal(packet_send(scene.proxy, PROXY_DENIED, &denial, NULL, 0), 0);
    network_notice(&scene.halves.network);
    return scene.halves.network.proxy.live;
}

TEST(a_proxy_that_says_too_much_is_stopped)
{
    assert_true(proxy_outlives_denial(sizeof(((struct decision *)NULL)->reason) - 1));
    assert_false(proxy_outlives_denial(1000));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connection_opens_only_after_its_verdict),
        cmocka_unit_test(what_is_no_target_does_not_reach_the_proxy),
        cmocka_unit_test(a_flood_of_connections_is_bounded),
        cmocka_unit_test(refusals_that_outrun_the_keeper_are_counted),
        cmocka_unit_test(the_keeper_does_not_rely_on_the_relays_checks),
        cmocka_unit_test(a_proxy_that_says_too_much_is_stopped),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
