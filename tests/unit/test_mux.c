#include "peer.h"

#include <netinet/in.h>

#define SINK 1
#define SOURCE 2
#define SINK_LIMIT (4 * MUX_WINDOW)

static struct error err;

static int count_message(void *count, uint32_t type, uint32_t id, struct cursor *body,
                         struct error *unused)
{
    (void)type, (void)id, (void)body, (void)unused;
    ++*(unsigned *)count;
    return 0;
}

/* Both return the end of the pipe that the multiplexer does not hold. */
static int add_sink(struct mux *mux, uint32_t id, uint64_t limit)
{
    int ends[2];

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_int_equal(mux_add_sink(mux, id, ends[1], limit, &err), 0);
    return ends[0];
}

static int add_source(struct mux *mux, uint32_t id, uint64_t limit)
{
    int ends[2];

    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_int_equal(mux_add_source(mux, id, ends[0], limit, &err), 0);
    return ends[1];
}

struct pair {
    struct mux a, b;
    unsigned messages;
};

static void pair_init(struct pair *pair)
{
    int ends[2];

    open_channel(ends);
    pair->messages = 0;
    mux_init(&pair->a, ends[0], count_message, &pair->messages);
    mux_init(&pair->b, ends[1], count_message, &pair->messages);
}

static void pair_done(struct pair *pair)
{
    mux_done(&pair->a);
    mux_done(&pair->b);
}

static void exchange(struct pair *pair)
{
    for (int round = 0; round < 4; round++) {
        assert_int_equal(mux_poll(&pair->a, NULL, 0, 0, &err), 0);
        assert_int_equal(mux_poll(&pair->b, NULL, 0, 0, &err), 0);
    }
}

TEST(a_stalled_stream_holds_up_no_other_and_loses_nothing)
{
    AUTO(pair_done) struct pair pair;
    uint32_t block[1024], sent = 0, received = 0;
    char word[8];

    pair_init(&pair);
    AUTO_CLOSE int slow_in = add_source(&pair.a, 1, UINT64_MAX);
    AUTO_CLOSE int slow_out = add_sink(&pair.b, 1, UINT64_MAX);
    AUTO_CLOSE int quick_in = add_source(&pair.a, 2, UINT64_MAX);
    AUTO_CLOSE int quick_out = add_sink(&pair.b, 2, UINT64_MAX);

    for (;; sent++) {
        for (size_t i = 0; i < ARRAY_LEN(block); i++)
            block[i] = sent;
        if (write(slow_in, block, sizeof(block)) < 0)
            break;
        exchange(&pair);
        assert_true(sent * sizeof(block) < 8 * MUX_WINDOW);
    }
    assert_true(mux_find(&pair.b, 1)->pending.len <= MUX_WINDOW);

    assert_int_equal(write(quick_in, "quick", 5), 5);
    assert_int_equal(mux_send(&pair.a, MUX_FIRST_MESSAGE, 0, NULL, &err), 0);
    exchange(&pair);
    assert_int_equal(read(quick_out, word, sizeof(word)), 5);
    assert_int_equal(pair.messages, 1);

    close_fd(&slow_in);
    for (; read(slow_out, block, sizeof(block)) == sizeof(block); exchange(&pair))
        assert_int_equal(block[ARRAY_LEN(block) - 1], received++);
    assert_int_equal(received, sent);
    assert_null(mux_find(&pair.b, 1));
}

TEST(a_source_stops_at_its_limit_and_keeps_its_writer_going)
{
    AUTO(pair_done) struct pair pair;
    char text[16];

    pair_init(&pair);
    AUTO_CLOSE int in = add_source(&pair.a, 1, 3);
    AUTO_CLOSE int out = add_sink(&pair.b, 1, 3);
    for (int round = 0; round < 2; round++) {
        assert_int_equal(write(in, "abcdef", 6), 6);
        exchange(&pair);
    }
    assert_int_equal(read(out, text, sizeof(text)), 3);
    assert_int_equal(read(out, text, sizeof(text)), 0);
}

static void pair_init_splicing(struct pair *pair, bool sender_splices, bool receiver_splices)
{
    pair_init(pair);
    if (sender_splices)
        mux_allow_splicing(&pair->a);
    if (receiver_splices)
        mux_allow_splicing(&pair->b);
}

/* The reader is at times slower than the writer and at times faster, so that the sink's ring fills,
 * wraps and empties. A narrow channel takes only parts of frames. */
static void carry_bulk(bool sender_splices, bool receiver_splices, int channel_bytes)
{
    static uint8_t sent[6 * MUX_WINDOW], received[sizeof(sent)];
    const size_t limit = sizeof(sent) - 1000;
    AUTO(pair_done) struct pair pair;
    size_t written = 0, taken = 0;
    unsigned rounds = 0;
    bool has_spliced = false;

    for (size_t i = 0; i < sizeof(sent); i++)
        sent[i] = (uint8_t)(i % 251 + i / 65521);
    pair_init_splicing(&pair, sender_splices, receiver_splices);
    setsockopt(pair.a.fd, SOL_SOCKET, SO_SNDBUF, &channel_bytes, sizeof(channel_bytes));
    AUTO_CLOSE int in = add_source(&pair.a, 1, limit);
    AUTO_CLOSE int out = add_sink(&pair.b, 1, limit);

    for (ssize_t n = -1; n != 0; rounds++) {
        assert_true(rounds < 10000);
        n = write(in, sent + written, MIN(sizeof(sent) - written, 150001));
        written += (size_t)MAX(n, 0);
        assert_int_equal(mux_send(&pair.a, MUX_FIRST_MESSAGE, 0, NULL, &err), 0);
        for (int turn = 0; turn < 2; turn++) {
            struct mux *mux = turn ? &pair.b : &pair.a;
            assert_int_equal(mux_poll(mux, NULL, 0, 0, &err), 0);
            has_spliced |= mux->conduit[0] >= 0;
        }
        n = read(out, received + taken,
                 MIN(sizeof(received) - taken, rounds % 32 < 12 ? 9973 : MUX_WINDOW));
        taken += (size_t)MAX(n, 0);
    }
    assert_int_equal(taken, limit);
    assert_memory_equal(received, sent, limit);
    assert_int_equal(has_spliced, sender_splices || receiver_splices);
    assert_true(fcntl(in, F_GETPIPE_SZ) > (int)(64 * KIB));

    exchange(&pair);
    exchange(&pair);
    assert_int_equal(pair.messages, rounds);
    assert_true(pair.a.conduit[0] < 0 && pair.b.conduit[0] < 0);
}

TEST(bulk_arrives_whole_by_copy_and_by_splice)
{
    for (unsigned way = 0; way < 8; way++)
        carry_bulk(way & 1, way & 2, way & 4 ? 24 * KIB : MUX_WINDOW);
}

TEST(urgent_data_does_not_stop_a_spliced_stream)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM, 0);
    AUTO_CLOSE int in = socket(AF_INET, SOCK_STREAM, 0);
    AUTO(pair_done) struct pair pair;
    static uint8_t block[40 * KIB];

    pair_init_splicing(&pair, true, false);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, &address, &(socklen_t){sizeof(address)}), 0);
    assert_int_equal(connect(in, &address, sizeof(address)), 0);
    assert_int_equal(mux_add_source(&pair.a, 1, accept(listener, NULL, NULL), UINT64_MAX, &err), 0);
    AUTO_CLOSE int out = add_sink(&pair.b, 1, UINT64_MAX);

    assert_int_equal(write(in, block, sizeof(block)), sizeof(block));
    assert_int_equal(send(in, "!", 1, MSG_OOB), 1);
    assert_int_equal(write(in, "after", 5), 5);
    close_fd(&in);
    exchange(&pair);
    assert_int_equal(read(out, block, sizeof(block)), sizeof(block));
    assert_int_equal(read(out, block, sizeof(block)), 5);
}

/* One multiplexer, with a sink that nobody reads and a source that nobody writes. */
struct target {
    struct mux mux;
    int peer, sink_end, source_end;
    unsigned messages;
};

static void target_init(struct target *target, uint64_t sink_limit)
{
    int ends[2];

    open_channel(ends);
    target->messages = 0;
    target->peer = ends[1];
    mux_init(&target->mux, ends[0], count_message, &target->messages);
    target->sink_end = add_sink(&target->mux, SINK, sink_limit);
    target->source_end = add_source(&target->mux, SOURCE, UINT64_MAX);
}

static void target_done(struct target *target)
{
    mux_done(&target->mux);
    close_fd(&target->peer);
    close_fd(&target->sink_end);
    close_fd(&target->source_end);
}

static int verdict(uint32_t type, uint32_t id, const void *data, size_t len)
{
    AUTO(target_done) struct target target;

    target_init(&target, 4);
    send_frame(target.peer, type, id, data, len);
    return mux_poll(&target.mux, NULL, 0, 0, &err);
}

TEST(frames_that_break_the_rules)
{
    assert_int_equal(verdict(MUX_DATA, SINK, "abcd", 4), 0);
    assert_int_equal(verdict(MUX_END, SINK, NULL, 0), 0);
    assert_int_equal(verdict(MUX_RESET, SOURCE, NULL, 0), 0);
    assert_int_equal(verdict(MUX_DATA, 99, "late", 4), 0);

    assert_int_equal(verdict(MUX_DATA, SINK, "abcde", 5), -EPROTO);
    assert_int_equal(verdict(MUX_DATA, SINK, NULL, 0), -EPROTO);
    assert_int_equal(verdict(MUX_DATA, SOURCE, "a", 1), -EPROTO);
    assert_int_equal(verdict(MUX_END, SINK, "a", 1), -EPROTO);
    assert_int_equal(verdict(MUX_RESET, SINK, NULL, 0), -EPROTO);
    assert_int_equal(verdict(MUX_CREDIT, SOURCE, "\1\0\0\0", 4), -EPROTO);
    assert_int_equal(verdict(MUX_CREDIT, SOURCE, "\0", 1), -EPROTO);
    assert_int_equal(verdict(0, SINK, NULL, 0), -EPROTO);
}

TEST(an_oversized_frame_is_refused_before_it_is_read)
{
    for (uint32_t extra = 0; extra < 2; extra++) {
        AUTO(target_done) struct target target;
        target_init(&target, SINK_LIMIT);
        send_header(target.peer, MUX_FIRST_MESSAGE, 0, MUX_MAX_PAYLOAD + extra);
        assert_int_equal(mux_poll(&target.mux, NULL, 0, 0, &err), extra ? -EPROTO : 0);
    }
}

TEST(a_peer_that_ignores_the_window_is_stopped)
{
    AUTO(target_done) struct target target;
    static const uint8_t block[16 * KIB];
    size_t sent = 0;

    target_init(&target, UINT64_MAX);
    do {
        assert_true(sent < 8 * MUX_WINDOW);
        send_frame(target.peer, MUX_DATA, SINK, block, sizeof(block));
        sent += sizeof(block);
    } while (mux_poll(&target.mux, NULL, 0, 0, &err) == 0);
    assert_true(sent > MUX_WINDOW);
    assert_true(mux_find(&target.mux, SINK)->pending.len <= MUX_WINDOW);
}

TEST(a_frame_may_come_a_byte_at_a_time)
{
    AUTO(target_done) struct target target;
    static const uint8_t frame[] = {1, 0, 0, 0, MUX_FIRST_MESSAGE, 0, 0, 0, 0, 0, 0, 0, 'x'};

    target_init(&target, SINK_LIMIT);
    for (size_t i = 0; i < sizeof(frame); i++) {
        assert_int_equal(target.messages, 0);
        assert_int_equal(write(target.peer, &frame[i], 1), 1);
        assert_int_equal(mux_poll(&target.mux, NULL, 0, 0, &err), 0);
    }
    assert_int_equal(target.messages, 1);
    close_fd(&target.peer);
    assert_int_equal(mux_poll(&target.mux, NULL, 0, 0, &err), -EPIPE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stalled_stream_holds_up_no_other_and_loses_nothing),
        cmocka_unit_test(a_source_stops_at_its_limit_and_keeps_its_writer_going),
        cmocka_unit_test(bulk_arrives_whole_by_copy_and_by_splice),
        cmocka_unit_test(urgent_data_does_not_stop_a_spliced_stream),
        cmocka_unit_test(frames_that_break_the_rules),
        cmocka_unit_test(an_oversized_frame_is_refused_before_it_is_read),
        cmocka_unit_test(a_peer_that_ignores_the_window_is_stopped),
        cmocka_unit_test(a_frame_may_come_a_byte_at_a_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
