/* The keeper's calls, against an agent or a relay that has been taken over. */
#include "client/sandbox.h"
#include "halves.h"
#include "keeper/relay_requests.h"
#include "peer.h"

#define CALL 1

struct scene {
    struct halves halves;
    struct sandbox client;
    int agent;
    int lanes[LANE_COUNT];
};

static struct error err;

static void scene_init_limited(struct scene *scene, uint64_t timeout_ms, uint64_t out_limit)
{
    AUTO_PACKET struct packet packet = {0};
    int control[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, control), 0);
    halves_init(&scene->halves, control[1]);
    scene->client = (struct sandbox){.control_fd = control[0]};
    scene->agent = scene->halves.agent;

    struct call_request request = {MSG_RUN, timeout_ms, out_limit, 2, NULL};
    assert_int_equal(sandbox_call(&scene->client, &request, scene->lanes, &err), 0);
    assert_int_equal(packet_receive(control[1], &packet), 0);
    assert_int_equal(calls_open(&scene->halves.calls, &packet, &err), 0);
    assert_int_equal(halves_turn(&scene->halves, &err), 0);
}

static void scene_init(struct scene *scene, uint64_t timeout_ms)
{
    scene_init_limited(scene, timeout_ms, 8);
}

static void scene_done(struct scene *scene)
{
    halves_done(&scene->halves);
    close_fds(scene->lanes, LANE_COUNT);
    close_fd(&scene->halves.calls.client_fd);
    close_fd(&scene->client.control_fd);
}

static void send_result(const struct scene *scene, uint32_t call, uint32_t outcome, uint32_t value)
{
    uint32_t body[] = {htole32(outcome), htole32(value), 0};

    send_frame(scene->agent, MSG_RESULT, call, body, sizeof(body));
}

static void end_output(const struct scene *scene)
{
    send_frame(scene->agent, MUX_END, lane_stream(CALL, LANE_OUT), NULL, 0);
    send_frame(scene->agent, MUX_END, lane_stream(CALL, LANE_ERR), NULL, 0);
}

/* Turns the loops until the client has its answer, and returns whether that was in time. */
static bool concludes(struct scene *scene, uint64_t within_ms, bool with_relay)
{
    struct halves *halves = &scene->halves;
    uint64_t give_up = clock_ms() + within_ms;

    while (calls_advance(&halves->calls) != NO_DEADLINE) {
        if (clock_ms() >= give_up)
            return false;
        if (with_relay)
            halves_turn(halves, &err);
        int r = relay_link_poll(&halves->machine.link, NULL, 0, clock_ms() + 2, &err);
        if (r < 0)
            calls_lose_guest(&halves->calls, r, &err);
    }
    return true;
}

static int conclusion(struct scene *scene, struct call_result *result)
{
    assert_true(concludes(scene, 30000, true));
    return sandbox_result(&scene->client, result, &err);
}

static int conclusion_of(uint32_t call, uint32_t outcome, uint32_t value)
{
    AUTO(scene_done) struct scene scene;
    struct call_result result;

    scene_init(&scene, 60000);
    end_output(&scene);
    send_result(&scene, call, outcome, value);
    int r = conclusion(&scene, &result);
    return r < 0 ? r : (int)result.value;
}

TEST(only_an_honest_result_reaches_the_client)
{
    assert_int_equal(conclusion_of(CALL, OUTCOME_EXITED, 42), 42);
    assert_int_equal(conclusion_of(CALL + 1, OUTCOME_EXITED, 0), -EPROTO);
    assert_int_equal(conclusion_of(CALL, OUTCOME_EXITED, 256), -EPROTO);
    assert_int_equal(conclusion_of(CALL, OUTCOME_SIGNALED, 128), -EPROTO);
    assert_int_equal(conclusion_of(CALL, OUTCOME_MEMORY, 0), -EPROTO);
    assert_int_equal(conclusion_of(CALL, OUTCOME_TIMEOUT, 0), -EPROTO);
}

TEST(output_past_its_lanes_limit_ends_the_guest)
{
    AUTO(scene_done) struct scene scene;
    struct call_result result;
    char text[16];

    scene_init(&scene, 60000);
    send_frame(scene.agent, MUX_DATA, lane_stream(CALL, LANE_OUT), "12345678", 8);
    send_frame(scene.agent, MUX_DATA, lane_stream(CALL, LANE_ERR), "123", 3);
    assert_int_equal(conclusion(&scene, &result), -EPROTO);
    assert_int_equal(read(scene.lanes[LANE_OUT], text, sizeof(text)), 8);
}

TEST(a_silent_guest_is_halted)
{
    AUTO(scene_done) struct scene scene;
    struct call_result result;

    scene_init(&scene, 10);
    assert_int_equal(conclusion(&scene, &result), 0);
    assert_int_equal(result.outcome, OUTCOME_TIMEOUT);
    assert_int_equal(scene.halves.relay.mux.fd, -1);
}

TEST(a_result_buys_no_time_for_open_lanes)
{
    AUTO(scene_done) struct scene scene;
    struct call_result result;

    scene_init(&scene, 60000);
    send_result(&scene, CALL, OUTCOME_EXITED, 0);
    assert_int_equal(conclusion(&scene, &result), -ETIMEDOUT);
    assert_int_equal(scene.halves.relay.mux.fd, -1);
}

TEST(a_slow_reader_gets_all_the_output)
{
    static uint8_t bytes[MUX_MAX_PAYLOAD];
    AUTO(scene_done) struct scene scene;
    struct call_result result;
    size_t got = 0;

    scene_init_limited(&scene, 60000, MUX_WINDOW); /* more than the lane's pipe holds */
    for (size_t sent = 0; sent < MUX_WINDOW; sent += sizeof(bytes)) {
        send_frame(scene.agent, MUX_DATA, lane_stream(CALL, LANE_OUT), bytes, sizeof(bytes));
        assert_int_equal(halves_turn(&scene.halves, &err), 0);
    }
    end_output(&scene);
    send_result(&scene, CALL, OUTCOME_EXITED, 0);
    assert_false(concludes(&scene, 1200, true));
    for (ssize_t n; (n = read(scene.lanes[LANE_OUT], bytes, sizeof(bytes))) > 0; got += (size_t)n)
        assert_int_equal(halves_turn(&scene.halves, &err), 0);
    assert_int_equal(got, MUX_WINDOW);
    assert_int_equal(conclusion(&scene, &result), 0);
}

static void request(const struct scene *scene, enum relay_request type, size_t count,
                    const uint32_t *words)
{
    AUTO_BUFFER struct buffer body = {0};

    for (size_t i = 0; i < count; i++)
        buffer_put_u32(&body, words[i]);
    relay_request(scene->halves.relay.link_fd, type, &body);
}

TEST(a_relay_that_keeps_the_lanes_is_killed_whatever_it_says)
{
    AUTO(scene_done) struct scene scene;

    scene_init_limited(&scene, 60000, MIB);
    int lane = mux_find(&scene.halves.relay.mux, lane_stream(CALL, LANE_OUT))->fd;
    assert_int_equal(write(lane, "unread", 6), 6);
    request(&scene, RELAY_ANSWERED, 4, (const uint32_t[]){CALL, OUTCOME_EXITED, 0, 0});
    request(&scene, RELAY_FINISHED, 2, (const uint32_t[]){CALL, true});
    assert_true(concludes(&scene, 30000, false));
    assert_int_equal(scene.halves.calls.loss_code, -ETIMEDOUT);
    assert_int_equal(scene.halves.machine.link.fd, -1);
}

TEST(a_relay_cannot_finish_a_call_that_has_no_result)
{
    AUTO(scene_done) struct scene scene;
    struct call_result result;

    scene_init(&scene, 60000);
    request(&scene, RELAY_FINISHED, 2, (const uint32_t[]){CALL, true});
    assert_int_equal(conclusion(&scene, &result), -EPROTO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_an_honest_result_reaches_the_client),
        cmocka_unit_test(output_past_its_lanes_limit_ends_the_guest),
        cmocka_unit_test(a_silent_guest_is_halted),
        cmocka_unit_test(a_result_buys_no_time_for_open_lanes),
        cmocka_unit_test(a_slow_reader_gets_all_the_output),
        cmocka_unit_test(a_relay_that_keeps_the_lanes_is_killed_whatever_it_says),
        cmocka_unit_test(a_relay_cannot_finish_a_call_that_has_no_result),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
