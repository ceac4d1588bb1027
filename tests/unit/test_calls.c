/* The keeper's calls, against an agent that has been taken over. */
#include "base/clock.h"
#include "client/sandbox.h"
#include "keeper/calls.h"
#include "peer.h"
#include "tiers/container.h"

#define CALL 1

struct scene {
    struct machine machine; /* with no process or cgroup behind it */
    struct calls calls;
    struct network network;
    struct sandbox client;
    int agent;
    int lanes[LANE_COUNT];
};

static struct error err;

static void scene_init(struct scene *scene, uint64_t timeout_ms)
{
    AUTO_PACKET struct packet packet = {0};
    int channel[2], control[2];

    open_channel(channel);
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, control), 0);
    *scene = (struct scene){
        .machine = {.tier = &tier_container,
                    .cgroup.fds = {-1, -1, -1},
                    .jail.pidfd = -1,
                    .log_fd = -1},
        .client.control_fd = control[0],
        .agent = channel[1],
    };
    mux_init(&scene->machine.mux, channel[0], calls_on_message, &scene->calls);
    calls_init(&scene->calls, &scene->machine, &scene->network, control[1]);

    struct call_request request = {MSG_RUN, timeout_ms, 8, 2, NULL};
    assert_int_equal(sandbox_call(&scene->client, &request, scene->lanes, &err), 0);
    assert_int_equal(packet_receive(control[1], &packet), 0);
    assert_int_equal(calls_open(&scene->calls, &packet, &err), 0);
}

static void scene_done(struct scene *scene)
{
    mux_done(&scene->machine.mux);
    close_fds(scene->lanes, LANE_COUNT);
    close_fd(&scene->agent);
    close_fd(&scene->calls.client_fd);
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

/* Turns the keeper's loop until the client has its answer. */
static int conclusion(struct scene *scene, struct call_result *result)
{
    uint64_t give_up = clock_ms() + 30000;

    for (uint64_t next; (next = calls_advance(&scene->calls)) != NO_DEADLINE;) {
        assert_true(clock_ms() < give_up);
        int r = mux_poll(&scene->machine.mux, NULL, 0, poll_timeout(next), &err);
        if (r < 0)
            calls_lose_guest(&scene->calls, r, &err);
    }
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
    assert_int_equal(scene.machine.mux.fd, -1);
}

TEST(a_result_buys_no_time_for_open_lanes)
{
    AUTO(scene_done) struct scene scene;
    struct call_result result;

    scene_init(&scene, 60000);
    send_result(&scene, CALL, OUTCOME_EXITED, 0);
    assert_int_equal(conclusion(&scene, &result), -ETIMEDOUT);
    assert_int_equal(scene.machine.mux.fd, -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_an_honest_result_reaches_the_client),
        cmocka_unit_test(output_past_its_lanes_limit_ends_the_guest),
        cmocka_unit_test(a_silent_guest_is_halted),
        cmocka_unit_test(a_result_buys_no_time_for_open_lanes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
