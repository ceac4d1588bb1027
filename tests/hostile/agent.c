/* An agent that has been taken over. It behaves until its run, whose command names a trick.
 * tests/e2e/test_hostile_agent.py installs it in place of the real one. */
#include "base/io.h"
#include "wire/protocol.h"
#include "wire/tree.h"

#include <signal.h>

#define CHANNEL STDIN_FILENO
#define FLOOD_FRAMES 1000000 /* far more than fit in a run's time */

static char trick[32];
static uint8_t filler[MUX_MAX_PAYLOAD];

static bool plays(const char *name)
{
    return str_equal(trick, name);
}

static void send_header(uint32_t type, uint32_t id, size_t len)
{
    const uint32_t header[] = {htole32((uint32_t)len), htole32(type), htole32(id)};

    if (write_all(CHANNEL, header, sizeof(header)) < 0)
        exit(EXIT_FAILURE);
}

static void send_frame(uint32_t type, uint32_t id, const void *data, size_t len)
{
    send_header(type, id, len);
    write_all(CHANNEL, data, len);
}

static void flood(uint32_t type, uint32_t id, const void *data, size_t len)
{
    for (int i = 0; i < FLOOD_FRAMES; i++)
        send_frame(type, id, data, len);
}

static void send_result(uint32_t call, enum outcome outcome)
{
    send_frame(MSG_RESULT, call, (const uint32_t[]){htole32(outcome), 0, 0}, 3 * sizeof(uint32_t));
}

static void finish(uint32_t call, const void *output, size_t len)
{
    send_frame(MUX_DATA, lane_stream(call, LANE_OUT), output, len);
    send_frame(MUX_END, lane_stream(call, LANE_OUT), NULL, 0);
    send_frame(MUX_END, lane_stream(call, LANE_ERR), NULL, 0);
    send_result(call, OUTCOME_EXITED);
}

static void start_run(uint32_t call)
{
    AUTO_BUFFER struct buffer target = {0};

    buffer_put_str(&target, "\033]0;not a name");
    buffer_put_u32(&target, 80);
    if (plays("garbage"))
        write_all(CHANNEL, memset(filler, 0xa5, sizeof(filler)), sizeof(filler));
    else if (plays("oversized"))
        send_header(MUX_DATA, lane_stream(call, LANE_OUT), MUX_MAX_PAYLOAD + 1);
    else if (plays("short-result"))
        send_frame(MSG_RESULT, call, filler, 5);
    else if (plays("false-result"))
        send_result(call, OUTCOME_TIMEOUT);
    else if (plays("other-result"))
        send_result(call + 1, OUTCOME_EXITED);
    else if (plays("unasked-ready"))
        send_frame(MSG_READY, 0, NULL, 0);
    else if (plays("own-verdict"))
        send_frame(MSG_VERDICT, 1, "\1\0\0", 4);
    else if (plays("unasked-opening"))
        send_frame(MSG_OPENED, 1, "\1\0\0", 4);
    else if (plays("host-message"))
        send_frame(MSG_RUN, call, filler, 64);
    else if (plays("false-credit"))
        send_frame(MUX_CREDIT, lane_stream(call, LANE_OUT), "\377\377\377\377", 4);
    else if (plays("output-flood"))
        flood(MUX_DATA, lane_stream(call, LANE_OUT), filler, sizeof(filler));
    else if (plays("stray-flood"))
        flood(MUX_DATA, UINT32_MAX, filler, sizeof(filler));
    else if (plays("connection-flood"))
        flood(MSG_CONNECT, 1, target.data, target.len);
    else if (plays("half-frame"))
        send_header(MSG_RESULT, call, 12);
    else if (plays("open-lanes"))
        send_result(call, OUTCOME_EXITED);
    else if (!plays("silence"))
        finish(call, "behaved\n", strlen("behaved\n"));
}

/* The trick is also the name of the file. */
static void send_files(uint32_t call)
{
    struct tree_record record = {TREE_FILE, 06777, plays("huge") ? UINT64_MAX : 1, 0, trick,
                                 "/",       0};
    AUTO_FREE char *bytes = NULL;
    struct error ignored;
    size_t len;

    FILE *stream = open_memstream(&bytes, &len);
    if (plays("link"))
        record = (struct tree_record){TREE_LINK, .path = trick, .target = ".."};
    for (int i = plays("many") ? 100 : 1; i > 0; i--) {
        tree_write(stream, &record, &ignored);
        fputc('x', stream);
    }
    tree_write_end(stream, &ignored);
    fclose(stream);
    finish(call, bytes, len);
}

/* Only a template with a warm interpreter is asked for one. */
static void send_endless_heap(uint32_t stream, size_t credit)
{
    for (size_t len; (len = MIN(credit, sizeof(filler))) > 0; credit -= len)
        send_frame(MUX_DATA, stream, filler, len);
}

int main(void)
{
    static uint8_t body[MUX_MAX_PAYLOAD];
    uint32_t header[3];

    signal(SIGPIPE, SIG_IGN);
    send_frame(MSG_READY, 0, NULL, 0);
    while (fread(header, sizeof(header), 1, stdin) == 1) {
        uint32_t len = le32toh(header[0]), type = le32toh(header[1]), id = le32toh(header[2]);
        struct cursor message = cursor_over(body, fread(body, 1, MIN(len, sizeof(body)), stdin));

        if (type == MSG_BOOT || type == MSG_WAKE || type == MSG_REHEARSE) {
            send_frame(MSG_READY, 0, NULL, 0);
        } else if (type == MSG_RUN) {
            cursor_take(&message, 2 * sizeof(uint64_t));
            AUTO(run_request_done) struct run_request run = run_request_take(&message);
            snprintf(trick, sizeof(trick), "%s", run.argv[0]);
            start_run(id);
        } else if (type == MSG_GET) {
            send_files(id);
        } else if (type == MSG_DIAL) {
            send_endless_heap(dial_stream(id, CONNECTION_OUT), MUX_WINDOW);
        } else if (type == MUX_CREDIT && is_dial_stream(id)) {
            send_endless_heap(id, cursor_u32(&message));
        }
    }
    return EXIT_SUCCESS;
}
