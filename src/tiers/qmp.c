#include "tiers/qmp.h"

#include "base/clock.h"
#include "base/json.h"
#include "base/packet.h"

#include <poll.h>

#define MAX_MESSAGE_BYTES (4 * KIB)
#define MAX_MESSAGES 64
#define CONTINUE_ANSWER_MS 60000
#define CONTINUE_TRIES 1000
#define CONTINUE_PAUSE_US 10000

#define GREETING "{'execute': 'qmp_capabilities'}"
#define SETTINGS                                                             \
    "{'execute': 'migrate-set-capabilities', 'arguments': {'capabilities': " \
    "[{'capability': 'x-ignore-shared', 'state': true}, {'capability': 'events', 'state': true}]}}"
/* A save that has passed its deadline is still going on. */
#define CONTINUE "{'execute': 'migrate_cancel'}{'execute': 'cont', 'id': 2}"
#define MARK "{'execute': 'query-status', 'id': 1}"
/* Before version 9.0, QEMU's emulator misses some of a running guest's writes while it saves. */
#define STOP "{'execute': 'stop'}"
#define UNTHROTTLE \
    "{'execute': 'migrate-set-parameters', 'arguments': {'max-bandwidth': 1099511627776}}"
#define TAKE_FILE "{'execute': 'getfd', 'arguments': {'fdname': 'state'}}"
#define TRANSFER(command) "{'execute': '" command "', 'arguments': {'uri': 'fd:state'}}"

static int send_commands(int fd, const char *commands, int state_fd, struct error *err)
{
    struct iovec text = {(char *)commands, strlen(commands)};

    return packet_send_raw(fd, &text, 1, &state_fd, 1) < 0 ? err_sys(err, "reach QEMU") : 0;
}

/* QEMU ran a guest, so what it says is hostile. */
static int receive(int fd, uint64_t deadline_ms, json_t **ret_message, struct error *err)
{
    char line[MAX_MESSAGE_BYTES];
    size_t len = 0;

    do {
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, poll_timeout(deadline_ms)) == 0)
            return err_set(err, -ETIMEDOUT, "it took too long");
        ssize_t n = read(fd, &line[len], 1);
        if (n <= 0)
            return n < 0 ? err_sys(err, "hear from QEMU") : err_set(err, -EPIPE, "QEMU has gone");
    } while (line[len++] != '\n' && len < sizeof(line));
    *ret_message = json_loadb(line, len, 0, NULL);
    return *ret_message ? 0 : err_set(err, -EIO, "QEMU's answer is not JSON");
}

int qmp_save(int fd, int state_fd, uint64_t deadline_ms, struct error *err)
{
    bool begun = false;

    /* What comes before the mark answers earlier commands, and a greeting that may be our second.
     */
    int r = send_commands(fd, GREETING MARK STOP SETTINGS UNTHROTTLE TAKE_FILE TRANSFER("migrate"),
                          state_fd, err);
    for (int i = 0; r == 0 && i < MAX_MESSAGES; i++) {
        json_auto_t *message = NULL;
        const char *text = "";

        r = receive(fd, deadline_ms, &message, err);
        begun |= json_object_get(message, "id") != NULL;
        if (!begun)
            continue;
        if (json_unpack(message, "{s:{s:s}}", "error", "desc", &text) == 0)
            return err_set(err, -EIO, "QEMU cannot save the guest: %s", text);
        json_unpack(message, "{s:{s:s}}", "data", "status", &text);
        if (str_equal(text, "completed"))
            return 0;
        if (str_equal(text, "failed"))
            break;
    }
    if (r < 0)
        return r;
    return err_set(err, -EIO, "QEMU failed to save the guest");
}

int qmp_load(int fd, int state_fd, struct error *err)
{
    return send_commands(fd, GREETING SETTINGS TAKE_FILE TRANSFER("migrate-incoming"), state_fd,
                         err);
}

static bool refuses_to_continue(int fd)
{
    struct error err;

    if (packet_send_raw(fd, &(struct iovec){CONTINUE, strlen(CONTINUE)}, 1, NULL, 0) < 0)
        return false;
    for (int i = 0; i < MAX_MESSAGES; i++) {
        json_auto_t *message = NULL;

        if (receive(fd, clock_ms() + CONTINUE_ANSWER_MS, &message, &err) < 0)
            break;
        if (json_integer_value(json_object_get(message, "id")) == 2)
            return json_object_get(message, "error") != NULL;
    }
    return false;
}

/* QEMU announces that a migration is complete before it has tidied up, and refuses until it has. */
void qmp_continue(int fd)
{
    for (int tries = 0; tries < CONTINUE_TRIES && refuses_to_continue(fd); tries++)
        usleep(CONTINUE_PAUSE_US);
}
