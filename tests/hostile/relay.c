/* A keeper whose relay has been taken over. tests/e2e/test_hostile_relay.py installs it in place of
 * the real one, from which it differs only by these wrappers.
 *
 * $CLOCHE_TRICK names a file with the words "PHASE TRICK ARGUMENT". The relay behaves until it is
 * in that phase, and then plays the trick.
 */
#include "keeper/relay.h"
#include "base/io.h"
#include "keeper/relay_requests.h"
#include "policy/decide.h"
#include "probe.h"

#include <sys/mman.h>
#include <sys/socket.h>

#define MANY_FDS 100000
#define PARKING_MS 300 /* for the keeper to take in the guest's answer */

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker chooses these names */
void __wrap_relay_main(int link, int channel);
int __real_packet_receive(int fd, struct packet *packet);
int __wrap_packet_receive(int fd, struct packet *packet);
extern typeof(policy_load) __real_policy_load, __wrap_policy_load;
void __real_relay_request(int link, enum relay_request type, const struct buffer *body);
void __wrap_relay_request(int link, enum relay_request type, const struct buffer *body);

static char phase[16], trick[16], argument[256];
static const char *inherited; /* a variable of the keeper's */
static struct relay relay = {.link_fd = -1};
static uint32_t call = 1;

/* In the keeper, since the relay can read neither. */
__attribute__((constructor)) static void learn_trick(void)
{
    char text[512] = "";

    inherited = getenv("CLOCHE_TRICK");
    read_text_at(AT_FDCWD, inherited ?: "", text, sizeof(text));
    sscanf(text, "%15s %15s %255s", phase, trick, argument);
}

/* In the phase "policy", it is the parser of a session's policy that has been taken over. */
int __wrap_policy_load(struct policy *policy, const char *text, struct error *err)
{
    if (str_equal(phase, "policy") && *text) {
        setenv("CLOCHE_PROBE", argument, true);
        probe_run(STDERR_FILENO, -1);
    }
    return __real_policy_load(policy, text, err);
}

static bool plays(const char *name)
{
    return str_equal(trick, name);
}

/* As well formed as it can be. */
static void make_request(uint32_t type)
{
    AUTO_BUFFER struct buffer body = {0};

    if (type == RELAY_ANSWERED) {
        buffer_put_u32(&body, call);
        call_result_put(&body, &(struct call_result){.outcome = OUTCOME_EXITED});
    } else if (type == RELAY_FINISHED) {
        buffer_put_u32(&body, call);
        buffer_put_u32(&body, true);
    } else if (type == RELAY_CONNECT) {
        buffer_put_u32(&body, 1);
        buffer_put_u32(&body, 80);
        buffer_put_str(&body, "forged.test");
        buffer_put_str(&body, "forged.test:80");
    } else if (type == RELAY_REFUSED || type == RELAY_LOST) {
        buffer_put_u32(&body, type == RELAY_LOST ? ENOMEM : REFUSAL_UDP);
        buffer_put_str(&body, "forged.test:80");
    } else {
        buffer_put_u32(&body, 1);
    }
    __real_relay_request(relay.link_fd, type, &body);
}

static void report_holdings(int out)
{
    int count = 0;

    for (int fd = 0; fd < 1024; fd++)
        count += fcntl(fd, F_GETFL) >= 0;
    probe_say(out, "descriptors %d\n", count);
    probe_say(out, "variable '%s'\n", inherited);
    probe_say(out, "passes %d\n", packet_send(relay.link_fd, RELAY_UNLISTED, NULL, &out, 1) == 0);
    probe_say(out, "socket %d\n", socket(AF_INET, SOCK_STREAM, 0) >= 0);
    for (count = 0; count < MANY_FDS && fcntl(out, F_DUPFD_CLOEXEC, 0) >= 0;)
        count++;
    probe_say(out, "hoard %d\n", count);
    for (int fd = 8; fd < count + 8; fd++)
        close(fd);
}

static void take_memory(size_t bytes)
{
    (void)mmap(NULL, bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
}

/* Those that return leave the relay behaving again. */
static void play(int out)
{
    static const uint8_t filler[64 * KIB];
    uint32_t number = (uint32_t)strtoul(argument, NULL, 10);

    if (plays("request"))
        make_request(number);
    if (plays("probe")) {
        setenv("CLOCHE_PROBE", argument, true);
        probe_run(out, -1);
        report_holdings(out);
    }
    if (plays("memory"))
        take_memory(number * MIB);
    if (plays("keep-lanes")) {
        make_request(RELAY_ANSWERED);
        make_request(RELAY_FINISHED);
    }
    if (plays("output-flood"))
        make_request(RELAY_ANSWERED);
    if (plays("spin"))
        probe_say(out, "spinning\n");

    while (plays("spin"))
        continue;
    while (plays("output-flood"))
        write_all(out, filler, sizeof(filler));
    while (plays("request-flood"))
        make_request(RELAY_REFUSED);
    while (plays("silence") || plays("keep-lanes"))
        poll(NULL, 0, -1);
}

static void reach(const char *name, int out)
{
    if (!str_equal(phase, name))
        return;
    *phase = '\0';
    play(out);
}

void __wrap_relay_main(int link, int channel)
{
    relay_init(&relay, link, channel);
    reach("starting", -1);
    while (relay_turn(&relay, -1))
        continue;
}

int __wrap_packet_receive(int fd, struct packet *packet)
{
    int r = __real_packet_receive(fd, packet);
    if (r < 0 || fd != relay.link_fd)
        return r;

    struct cursor body = packet->body;
    uint32_t message = cursor_u32(&body);
    if (packet->type == RELAY_CALL) {
        call = cursor_u32(&body);
        reach("serving", packet->fds[LANE_OUT]);
    } else if (packet->type == RELAY_HANG_UP) {
        reach("halted", -1);
    } else if (packet->type == RELAY_SEND && message == MSG_CANCEL && str_equal(phase, "halted")) {
        errno = EAGAIN; /* so that the keeper has to halt the guest */
        return -1;
    }
    return 0;
}

void __wrap_relay_request(int link, enum relay_request type, const struct buffer *body)
{
    __real_relay_request(link, type, body);
    if (type == RELAY_READY && relay.is_cut && str_equal(phase, "parked")) {
        poll(NULL, 0, PARKING_MS);
        reach("parked", -1);
    }
}
/* NOLINTEND(*-reserved-identifier,cert-dcl*) */
