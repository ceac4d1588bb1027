#include "guest/envd/envd.h"

#include "base/packet.h"
#include "base/process.h"
#include "base/thread.h"
#include "guest/envd/activity.h"
#include "guest/envd/batches.h"
#include "guest/envd/command.h"
#include "guest/envd/contents.h"
#include "guest/envd/download.h"
#include "guest/envd/entries.h"
#include "guest/envd/handover.h"
#include "guest/envd/layer_transfer.h"
#include "guest/envd/outcomes.h"
#include "guest/envd/processes.h"
#include "guest/envd/readings.h"
#include "guest/envd/watch.h"
#include "guest/trust.h"
#include "wire/batch.h"
#include "wire/envd_outcomes.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>

static struct guest *own_guest;

static int withdraw_trust(struct call *call, struct error *err)
{
    return trust_withdraw(call->guest, err);
}

/* The saved files may replace or remove what the authority was written to. */
static int restore_layer(struct call *call, struct error *err)
{
    struct error ignored; /* as for a rule that comes later */

    int r = layer_restore(call, err);
    if (r == 0)
        trust_install(call->guest, &ignored);
    return r;
}

static const struct route {
    const char *method, *path;
    enum call_style style;
    call_fn handle;
} routes[] = {
    {"POST", "/process.Process/Start", CALL_STREAM, processes_start},
    {"POST", "/process.Process/Connect", CALL_STREAM, processes_connect},
    {"POST", "/process.Process/StreamInput", CALL_STREAM, processes_stream_input},
    {"POST", "/process.Process/SendInput", CALL_UNARY, processes_send_input},
    {"POST", "/process.Process/SendRawInput", CALL_PLAIN, processes_send_raw_input}, /* not E2B's */
    {"POST", "/process.Process/CloseStdin", CALL_UNARY, processes_close_stdin},
    {"POST", "/process.Process/SendSignal", CALL_UNARY, processes_signal},
    {"POST", "/process.Process/Update", CALL_UNARY, processes_resize},
    {"POST", "/process.Process/List", CALL_UNARY, processes_list},
    {"POST", "/filesystem.Filesystem/Stat", CALL_UNARY, entries_stat},
    {"POST", "/filesystem.Filesystem/MakeDir", CALL_UNARY, entries_make_dir},
    {"POST", "/filesystem.Filesystem/MakeLink", CALL_UNARY, entries_make_link}, /* not E2B's */
    {"POST", "/filesystem.Filesystem/Move", CALL_UNARY, entries_move},
    {"POST", "/filesystem.Filesystem/Remove", CALL_UNARY, entries_remove},
    {"POST", "/filesystem.Filesystem/ListDir", CALL_UNARY, entries_list},
    {"POST", "/filesystem.Filesystem/WatchDir", CALL_STREAM, watch_stream},
    {"POST", "/filesystem.Filesystem/CreateWatcher", CALL_UNARY, watch_create},
    {"POST", "/filesystem.Filesystem/GetWatcherEvents", CALL_UNARY, watch_collect},
    {"POST", "/filesystem.Filesystem/RemoveWatcher", CALL_UNARY, watch_remove},
    {"GET", "/files", CALL_PLAIN, download_serve},
    {"HEAD", "/files", CALL_PLAIN, download_serve},
    {"POST", "/files", CALL_PLAIN, contents_upload},
    {"POST", BATCH_WRITE_ROUTE, CALL_PLAIN, batches_write},
    {"POST", BATCH_READ_ROUTE, CALL_PLAIN, batches_read},
    /* For the host alone. */
    {"GET", "/cloche/activity", CALL_PLAIN, activity_report},
    {"GET", "/cloche/clocks", CALL_PLAIN, readings_clocks},
    {"GET", "/cloche/usage", CALL_PLAIN, readings_usage},
    {"POST", ENVD_OUTCOMES_ROUTE, CALL_UNARY, outcomes_await},
    {"GET", "/cloche/layer", CALL_PLAIN, layer_save},
    {"GET", "/cloche/caches", CALL_PLAIN, layer_save_step_caches},
    {"PUT", "/cloche/layer", CALL_PLAIN, restore_layer},
    {"DELETE", "/cloche/trust", CALL_PLAIN, withdraw_trust},
};

static void serve_request(struct http_link *link)
{
    const struct http_head *head = &link->reader.head;

    for (const struct route *route = routes; route < routes + ARRAY_LEN(routes); route++) {
        if (str_equal(head->method, route->method) && http_path_is(head->text, route->path)) {
            /* Before any request that could change a file, or that saves their owners. */
            if (str_equal(route->method, "POST") || route->handle == layer_save)
                handover_cell_files(own_guest);
            call_serve(own_guest, link, route->style, route->handle);
            return;
        }
    }
    if (str_starts(head->text, "/execute") || str_starts(head->text, "/contexts"))
        http_link_refuse(
            link, 400,
            "this sandbox's template has no code interpreter; use code-interpreter-v1 or python, "
            "and run 'cloche template build' if that is out of date");
    else
        http_link_refuse(link, 501, "Cloche's sandboxes do not serve this route");
}

static void *serve_connection(void *argument)
{
    AUTO_FREE int *fd = argument;
    AUTO(http_link_done) struct http_link link;

    for (bool more = http_link_init(&link, *fd, HTTP_REQUESTS);
         more && http_link_read_head(&link) == 0;) {
        serve_request(&link);
        more = http_link_can_go_on(&link);
    }
    return NULL;
}

/* Other threads may still be reading what an earlier message gave, so each different one is kept.
 */
static void adopt_trust(struct cursor *message)
{
    static struct buffer latest;
    struct error ignored;

    size_t len = cursor_left(message);
    const uint8_t *bytes = cursor_take(message, len);
    if (len != latest.len || (len > 0 && memcmp(bytes, latest.data, len) != 0)) {
        latest = (struct buffer){0};
        buffer_put(&latest, bytes, len);
        struct cursor body = cursor_over(latest.data, latest.len);
        AUTO(trust_order_done) struct trust_order order = trust_order_take(&body);
        if (cursor_finished(&body))
            trust_adopt(own_guest, &order, &ignored);
    }
}

static void on_trust(struct cursor *message)
{
    struct error ignored; /* TLS to the hosts that have secrets then fails, which says more */

    adopt_trust(message);
    trust_install(own_guest, &ignored);
}

/* For an envd that was started ahead of the claim. The agent has written the files. */
static bool on_claim(struct cursor *message)
{
    own_guest->limits = guest_limits_take(message);
    adopt_trust(message);
    return chdir(GUEST_HOME) == 0;
}

static bool take_connection(void)
{
    AUTO_PACKET struct packet packet = {0};

    if (packet_receive(STDIN_FILENO, &packet) < 0)
        return errno != ECONNRESET;
    if (packet.type == MSG_CLAIM)
        return on_claim(&packet.body);
    if (packet.type == MSG_TRUST)
        on_trust(&packet.body);
    int *fd = packet.fd_count == 1 ? malloc(sizeof(*fd)) : NULL;
    if (fd)
        *fd = packet.fds[0];
    if (fd && thread_start(serve_connection, fd))
        take_fd(&packet.fds[0]);
    else
        free(fd);
    return true;
}

int envd_run(struct guest *guest)
{
    struct signalfd_siginfo info;
    struct error err;

    own_guest = guest;
    json_object_seed(0);
    prctl(PR_SET_NAME, "envd");
    struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0},
                           {process_watch_signals((const int[]){SIGCHLD, 0}, &err), POLLIN, 0},
                           {command_open_timer(), POLLIN, 0}};
    while (fds[1].fd >= 0 && fds[2].fd >= 0 &&
           TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), -1)) > 0) {
        if (fds[1].revents && read(fds[1].fd, &info, sizeof(info)) > 0)
            command_reap();
        if (fds[2].revents)
            command_on_timer();
        if (fds[0].revents && !take_connection())
            return EXIT_SUCCESS;
    }
    return EXIT_FAILURE;
}
