/* The keeper's table of requests by phase, and its other guards. The test plays the relay. */
#include "base/clock.h"
#include "base/packet.h"
#include "keeper/relay_link.h"
#include "unit.h"

#include <sys/socket.h>

struct scene {
    struct relay_link link;
    int relay;
    size_t handled;
};

static struct error err;

static int count(void *context, enum relay_request type, struct cursor *body, struct error *unused)
{
    (void)type, (void)body, (void)unused;
    ((struct scene *)context)->handled++;
    return 0;
}

static void scene_init(struct scene *scene, enum phase phase)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends), 0);
    relay_link_init(&scene->link, count, scene);
    scene->link.fd = ends[0];
    scene->link.phase = phase;
    scene->relay = ends[1];
    scene->handled = 0;
}

static void scene_done(struct scene *scene)
{
    relay_link_close(&scene->link);
    close_fd(&scene->relay);
}

static int turn(struct scene *scene)
{
    return relay_link_poll(&scene->link, NULL, 0, 0, &err);
}

/* 'H' if it is handled, '.' if it is dropped, and 'x' if it closes the link. */
static char fate(enum phase phase, uint32_t type, const struct buffer *body)
{
    AUTO(scene_done) struct scene scene;

    scene_init(&scene, phase);
    assert_int_equal(packet_send(scene.relay, type, body, NULL, 0), 0);
    int r = turn(&scene);
    if (scene.link.fd >= 0)
        return scene.handled > 0 || r < 0 ? 'H' : '.';
    assert_int_equal(scene.handled, 0);
    assert_int_equal(r, phase == PHASE_HALTED ? 0 : -EPROTO);
    return 'x';
}

static struct buffer loss(uint32_t number, const char *text)
{
    struct buffer body = {0};

    buffer_put_u32(&body, number);
    buffer_put_str(&body, text);
    return body;
}

TEST(each_request_is_allowed_only_in_its_phases)
{
    static const enum phase phases[] = {PHASE_STARTING, PHASE_SERVING, PHASE_PARKED, PHASE_HALTED};
    static const char *const expected[RELAY_REQUEST_END + 8] = {
        [RELAY_READY] = "HHH.",    [RELAY_SHED_DONE] = "xHH.",    [RELAY_ANSWERED] = "xHH.",
        [RELAY_FINISHED] = "xHHH", [RELAY_CONNECT] = "xHx.",      [RELAY_REFUSED] = "xHx.",
        [RELAY_UNLISTED] = "xHH.", [RELAY_DIALS_CLOSED] = "xHH.", [RELAY_LOST] = "HHH.",
    };
    AUTO_BUFFER struct buffer lost = loss(EPIPE, "gone");

    for (uint32_t type = 0; type < ARRAY_LEN(expected); type++) {
        char fates[ARRAY_LEN(phases) + 1] = "";
        for (size_t i = 0; i < ARRAY_LEN(phases); i++)
            fates[i] = fate(phases[i], type, type == RELAY_LOST ? &lost : NULL);
        assert_string_equal(fates, expected[type] ?: "xxxx");
    }
}

TEST(no_request_may_be_long)
{
    static uint8_t zeros[64 * KIB];
    const size_t sizes[] = {RELAY_REQUEST_BYTES - 4, sizeof(zeros)};

    for (uint32_t type = RELAY_READY; type < RELAY_REQUEST_END; type++) {
        for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
            assert_int_equal(fate(PHASE_SERVING, type, &(struct buffer){zeros, .len = sizes[i]}),
                             'x');
    }
    assert_int_equal(fate(PHASE_SERVING, RELAY_READY, &(struct buffer){zeros, .len = 4}), 'H');
    assert_int_equal(fate(PHASE_SERVING, RELAY_READY, &(struct buffer){zeros, .len = 5}), 'x');
}

static int code_of_loss(uint32_t number, const char *text)
{
    AUTO(scene_done) struct scene scene;
    AUTO_BUFFER struct buffer body = loss(number, text);

    scene_init(&scene, PHASE_SERVING);
    assert_int_equal(packet_send(scene.relay, RELAY_LOST, &body, NULL, 0), 0);
    int r = turn(&scene);
    assert_int_equal(turn(&scene), r);
    return r;
}

TEST(a_loss_cannot_choose_its_code_or_carry_control_characters)
{
    assert_int_equal(code_of_loss(EPIPE, "gone"), -EPIPE);
    assert_string_equal(err.text, "gone");
    assert_int_equal(code_of_loss(ENOMEM, "gone"), -ECONNRESET);
    assert_int_equal(code_of_loss(0, "gone"), -ECONNRESET);
    assert_int_equal(code_of_loss(EPIPE, "\033[2J"), -EPROTO);
}

TEST(orders_wait_in_order_and_within_a_bound)
{
    AUTO(scene_done) struct scene scene;
    AUTO_PACKET struct packet order = {0};
    const uint32_t many = 2000;

    scene_init(&scene, PHASE_SERVING);
    for (uint32_t id = 0; id < many; id++)
        assert_int_equal(relay_link_tell(&scene.link, MSG_CANCEL, id, NULL, &err), 0);
    assert_true(scene.link.queue_length > 0);
    for (uint32_t id = 0; id < many; id++) {
        assert_int_equal(turn(&scene), 0);
        assert_int_equal(packet_receive(scene.relay, &order), 0);
        assert_int_equal(cursor_u32(&order.body), MSG_CANCEL);
        assert_int_equal(cursor_u32(&order.body), id);
    }

    for (uint32_t id = 0; id < 10 * many; id++)
        relay_link_tell(&scene.link, MSG_CANCEL, id, NULL, &err);
    assert_int_equal(turn(&scene), -EPROTO);
    assert_int_equal(scene.link.queue_length, 0);
}

TEST(a_flood_of_requests_gets_only_its_share_of_the_keeper)
{
    AUTO(scene_done) struct scene scene;
    uint64_t end_ms = clock_ms() + 300;

    scene_init(&scene, PHASE_SERVING);
    while (clock_ms() < end_ms) {
        for (int i = 0; i < 64; i++)
            packet_send(scene.relay, RELAY_UNLISTED, NULL, NULL, 0);
        assert_int_equal(relay_link_poll(&scene.link, NULL, 0, end_ms, &err), 0);
    }
    assert_in_range(scene.handled, 1, 2200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_request_is_allowed_only_in_its_phases),
        cmocka_unit_test(no_request_may_be_long),
        cmocka_unit_test(a_loss_cannot_choose_its_code_or_carry_control_characters),
        cmocka_unit_test(orders_wait_in_order_and_within_a_bound),
        cmocka_unit_test(a_flood_of_requests_gets_only_its_share_of_the_keeper),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
