#include "api/tether_sandboxes.h"

#include "api/fields.h"
#include "api/tether_log.h"
#include "api/tether_snapshots.h"
#include "base/clock.h"
#include "client/secret_masks.h"
#include "client/session_link.h"
#include "state/keyrings.h"
#include "state/startup.h"
#include "state/telemetry.h"
#include "wire/control.h"

#include <poll.h>
#include <sys/socket.h>

/* For which a sandbox may have two machines, although it has one place. */
#define OVERLAP_MS (UINT64_C(15) * 60 * 1000)
#define OVERLAP_CHECK_MS 60000

#define EACH_MACHINE(machine, box)                            \
    for (struct tether_machine * (machine) = (box)->machines; \
         (machine) < (box)->machines + ARRAY_LEN((box)->machines); (machine)++)

static void box_free(struct tether_sandbox **box)
{
    if (!*box)
        return;
    attached_done(&(*box)->attached);
    json_decref((*box)->commands);
    free(*box);
    *box = NULL;
}

static int settle(const struct tether *tether, struct attached *attached, struct error *err)
{
    json_auto_t *order = json_deep_copy(tether->order);

    SET_TEXT(attached->record.seed, tether->seed);
    attached->record.created_ms = attached->record.started_ms;
    int r = attached_settle(attached, tether->client, order, "base", err);
    if (r < 0)
        return r;
    r = fields_check(order, (const struct field[]){{0}}, "", err);
    if (r < 0)
        return r;
    attached->spec.is_session = attached->spec.sudo = attached->spec.is_clone = tether->is_session;
    return sandbox_spec_check(&attached->spec, err);
}

/* Needs box_free() whatever it returns. */
static int box_new(const struct tether *tether, bool takes_place, struct tether_sandbox **ret,
                   struct error *err)
{
    struct tether_sandbox *box = *ret = malloc(sizeof(*box));

    if (!box)
        return err_set(err, -ENOMEM, "out of memory");
    *box = (struct tether_sandbox){
        .attached.task = TASK_NONE, .attached.own_log.fd = -1, .commands = json_object()};
    SET_TEXT(box->attached.record.owner, tether->client->owner);
    box->attached.record.is_run = true;
    int r = takes_place ? attached_admit(&box->attached, tether->client, err) : 0;
    if (r < 0)
        return r;
    box->attached.live.client_fd = -1; /* the tunnel watches that */
    box->attached.is_mcp = box->attached.live.is_session = tether->is_session;
    return settle(tether, &box->attached, err);
}

static void put_workdir(struct buffer *facts, const char *template)
{
    AUTO_PACKET struct packet answer = {0};
    struct error ignored; /* opening a sandbox will say */

    monitor_ask_about(MONITOR_TEMPLATE_IMAGE, template, &answer, &ignored);
    cursor_u64(&answer.body);
    cursor_str(&answer.body);
    buffer_put_str(facts, cursor_str(&answer.body));
}

/* A run takes a place for a moment, so that a gateway hears of a full node and tries the next. A
 * session needs none before its first tool is called. */
int tether_check_order(struct tether *tether, struct error *err)
{
    struct buffer *facts = &tether->facts;
    AUTO(box_free) struct tether_sandbox *box = NULL;

    int r = box_new(tether, !tether->is_session, &box, err);
    if (r < 0)
        return r;
    const struct sandbox_spec *spec = &box->attached.spec;
    facts->len = 0;
    buffer_put_str(facts, spec->tier->engine);
    buffer_put_str(facts, spec->policy);
    buffer_put_u32(facts, *box->attached.record.task != '\0');
    buffer_put_u32(facts, json_array_size(box->attached.record.secrets) > 0);
    if (tether->is_session)
        put_workdir(facts, spec->template);
    else
        buffer_put_str(facts, "");
    return 0;
}

int tether_on_begin(struct monitor_call *call, struct error *err)
{
    struct tether *tether = tether_of(call);
    const char *name = cursor_str(call->body);
    unsigned labels = cursor_u32(call->body) & LABELS_ALL;
    size_t place = 0;
    AUTO(box_free) struct tether_sandbox *box = NULL;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    r = box_new(tether, true, &box, err);
    if (r < 0)
        return r;
    box->attached.spec.labels |= labels;

    TETHER_LOCKED(tether);
    while (tether->sandboxes[place]) {
        if (++place == TETHER_SANDBOXES_MAX)
            return err_set(err, -EAGAIN, "a command may have %d sandboxes", TETHER_SANDBOXES_MAX);
    }
    r = tether_log_begin(tether, box, name, err);
    if (r < 0)
        return r;
    buffer_put_str(&call->answer, box->attached.record.id);
    tether->sandboxes[place] = box;
    box = NULL;
    return 0;
}

/* The caller of each function from here to start() has the lock. */
static size_t count_machines(struct tether_sandbox *box, int state)
{
    size_t count = 0;

    EACH_MACHINE (machine, box)
        count += (int)machine->state == state;
    return count;
}

static bool has_machines(struct tether_sandbox *box)
{
    return count_machines(box, MACHINE_NONE) < ARRAY_LEN(box->machines);
}

static void dismiss(struct tether_machine *machine)
{
    machine->is_dismissed = true;
    if (machine->state == MACHINE_OPEN)
        shutdown(machine->sandbox.control_fd, SHUT_RDWR);
}

static struct tether_machine *find_newest(struct tether_sandbox *box)
{
    struct tether_machine *newest = NULL;

    EACH_MACHINE (machine, box) {
        if (machine->state == MACHINE_OPEN && (!newest || machine->opened_ms > newest->opened_ms))
            newest = machine;
    }
    return newest;
}

/* A kill by the sandbox's id, and a secret's rotation, reach the machine that is watched. */
static void watch_newest(struct tether_sandbox *box)
{
    const struct tether_machine *newest = find_newest(box);
    struct error ignored; /* it has been killed meanwhile */

    live_run_unwatch(&box->attached.live);
    if (!newest || count_machines(box, MACHINE_OPENING) > 0)
        return;
    if (live_run_watch(&box->attached.live, newest->sandbox.control_fd, &ignored) == 0)
        return;
    EACH_MACHINE (machine, box) {
        if (machine->state == MACHINE_OPEN)
            shutdown(machine->sandbox.control_fd, SHUT_WR);
    }
}

/* Releases `fields`, which say why. The client can still ask about it. */
static void finish(struct tether_sandbox *box, json_t *fields)
{
    json_auto_t *owned = fields;

    if (box->has_ended)
        return;
    tether_log_end(box, json_incref(owned));
    box->has_ended = true;
    live_run_leave(&box->attached.live);
    admission_leave(&box->attached.place);
}

static int reserve_machine(struct tether *tether, struct tether_sandbox *box,
                           struct tether_machine **ret, struct error *err)
{
    if (!box || box->has_ended || tether->is_over)
        return err_set(err, -ESRCH, TETHER_HAS_ENDED);
    struct tether_machine *machine = box->machines + (box->machines[0].state != MACHINE_NONE);
    if (machine->state != MACHINE_NONE || count_machines(box, MACHINE_OPENING) > 0 ||
        (box->has_run && !tether->is_session))
        return err_set(err, -EBUSY, "the sandbox is open already");
    *machine = (struct tether_machine){MACHINE_OPENING, .sandbox = SANDBOX_NONE};
    live_run_unwatch(&box->attached.live); /* its thread changes the record */
    *ret = machine;
    return 0;
}

struct opening {
    struct tether_sandbox *box;
    struct tether_machine *machine;
    struct sandbox_spec spec;
    struct sandbox_snapshot snapshot; /* if it has a folder */
    char replaced[SESSION_NAME_DIGITS + 1];
};

static int prepare_opening(struct monitor_call *call, struct opening *opening, struct error *err)
{
    const char *id = cursor_str(call->body);
    unsigned labels = cursor_u32(call->body) & LABELS_ALL;
    const char *snapshot = cursor_str(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    TETHER_LOCKED(tether_of(call));
    r = *snapshot ? tether_find_snapshot(locked_tether, snapshot, &opening->snapshot, err) : 0;
    if (r < 0)
        return r;
    struct tether_sandbox *box = opening->box = tether_find(locked_tether, id);
    r = box ? tether_log_add_labels(box, &labels, err) : 0;
    if (r < 0)
        return r;
    r = reserve_machine(locked_tether, box, &opening->machine, err);
    if (r < 0)
        return r;
    opening->spec = box->attached.spec;
    opening->spec.labels |= labels;
    if (find_newest(box))
        SET_TEXT(opening->replaced, find_newest(box)->name);
    return 0;
}

static int start(struct opening *opening, struct error *err)
{
    struct sandbox *sandbox = &opening->machine->sandbox;
    struct record *record = &opening->box->attached.record;
    struct sandbox_spec *spec = &opening->spec;
    AUTO_BUFFER struct buffer keyring = {0};
    struct error ignored; /* one that has ended cannot say */

    /* Afresh, since a stored secret may have changed. */
    int r = spec->keyring.len > 0 ? keyrings_prepare(record, &keyring, err) : 0;
    if (r < 0)
        return r;
    spec->keyring = cursor_over(keyring.data, keyring.len);
    if (!*opening->snapshot.folder)
        return sandbox_open(sandbox, &this_host.home, spec, err);
    if (*opening->replaced)
        session_get_transfer(&this_host.home, opening->replaced, &spec->transferred_bytes,
                             &ignored);
    return sandbox_restore(sandbox, &this_host.home, spec, &opening->snapshot, err);
}

static void note_open(struct tether *tether, const struct opening *opening)
{
    struct tether_machine *machine = opening->machine;

    TETHER_LOCKED(tether);
    SET_TEXT(machine->name, machine->sandbox.name);
    machine->state = MACHINE_OPEN;
    machine->opened_ms = clock_ms();
    if (machine->is_dismissed)
        dismiss(machine);
    watch_newest(opening->box);
    if (!opening->box->has_run)
        tether_log_created(opening->box);
    opening->box->has_run = true;
}

static bool has_overstayed(struct tether *tether, const struct opening *opening)
{
    TETHER_LOCKED(tether);
    const struct tether_machine *newest = find_newest(opening->box);

    return newest != opening->machine && clock_ms() > newest->opened_ms + OVERLAP_MS;
}

static bool was_ended_from_outside(struct tether *tether, const struct opening *opening)
{
    TETHER_LOCKED(tether);
    struct live_run *live = &opening->box->attached.live;

    live_run_unwatch(live);
    bool was_ended = *live->why.text;
    watch_newest(opening->box);
    return was_ended;
}

/* The keeper takes more than calls on its control socket, and the client must reach only those.
 * Returns whether it was the keeper that left. */
static bool pass_calls(struct tether *tether, const struct opening *opening, int client_fd)
{
    int keeper_fd = opening->machine->sandbox.control_fd;
    struct pollfd fds[] = {{keeper_fd, POLLIN, 0}, {client_fd, POLLIN, 0}};

    while (TEMP_FAILURE_RETRY(poll(fds, ARRAY_LEN(fds), OVERLAP_CHECK_MS)) >= 0 &&
           !has_overstayed(tether, opening)) {
        bool is_keepers = fds[0].revents != 0;
        AUTO_PACKET struct packet packet = {0};

        if (!is_keepers && !fds[1].revents)
            continue;
        if (packet_receive(is_keepers ? keeper_fd : client_fd, &packet) < 0)
            return is_keepers;
        if (!is_keepers && packet.type != CONTROL_CALL && packet.type != CONTROL_MASKS)
            return false;
        /* We know the reason, and the keeper does not. */
        if (packet.type == CONTROL_FAILED && was_ended_from_outside(tether, opening))
            return true;
        size_t len = cursor_left(&packet.body);
        const struct buffer body = {(uint8_t *)cursor_take(&packet.body, len), .len = len};
        packet_send(is_keepers ? client_fd : keeper_fd, packet.type, &body, packet.fds,
                    packet.fd_count);
    }
    return false;
}

/* If the server ended it, `why` says so. Returns whether it was lost, and not let go. */
static bool note_closing(struct tether *tether, const struct opening *opening, bool keeper_left,
                         struct error *why)
{
    const struct live_run *live = &opening->box->attached.live;
    struct tether_machine *machine = opening->machine;

    TETHER_LOCKED(tether);
    machine->state = MACHINE_CLOSING;
    live_run_unwatch(&opening->box->attached.live);
    /* The other may have missed a rotation while it was not watched. */
    SET_TEXT(opening->box->attached.record.keyring.text, "");
    *why = live->why;
    machine->ending = *why->text ? live->cause : ENDING_CRASHED;
    watch_newest(opening->box);
    return *why->text || (keeper_left && !machine->is_dismissed);
}

static void close_machine(struct tether *tether, const struct opening *opening, bool keeper_left,
                          int client_fd)
{
    struct tether_machine *machine = opening->machine;
    struct error why;

    bool is_lost = note_closing(tether, opening, keeper_left, &why);
    enum ending ending = machine->ending;
    if (*why.text)
        control_send_failure(client_fd, err_wrap(&why, -ECANCELED, "the server ended the sandbox"),
                             &why);
    else if (is_lost && *machine->name)
        ending = ending_find(&this_host.home, machine->name, &(int64_t){0});
    sandbox_end(&machine->sandbox);

    TETHER_LOCKED(tether);
    machine->ending = ending;
    machine->state = MACHINE_NONE;
    if (is_lost && !has_machines(opening->box))
        finish(opening->box, telemetry_describe_end(ending, clock_date_ms()));
}

static void give_up_opening(struct tether *tether, const struct opening *opening)
{
    struct tether_sandbox *box = opening->box;
    const struct tether_machine *other = box->machines + (opening->machine == box->machines);

    sandbox_close(&opening->machine->sandbox);
    TETHER_LOCKED(tether);
    opening->machine->state = MACHINE_NONE;
    watch_newest(box);
    if (*opening->replaced && !other->is_dismissed && !has_machines(box))
        finish(box, telemetry_describe_end(other->ending, clock_date_ms()));
}

int tether_on_open(struct monitor_call *call, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    struct tether *tether = tether_of(call);
    struct opening opening = {0};

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "create a socket");
    int r = prepare_opening(call, &opening, err);
    if (r < 0)
        return r;
    r = start(&opening, err);
    if (r < 0) {
        give_up_opening(tether, &opening);
        return r;
    }
    note_open(tether, &opening);
    sandbox_facts_put(&call->answer, &opening.machine->sandbox);
    buffer_put_str(&call->answer, opening.machine->name);
    call->answer_fd = take_fd(&ends[1]);
    monitor_answer(call);
    close_machine(tether, &opening, pass_calls(tether, &opening, ends[0]), ends[0]);
    return 0;
}

/* A client can say only that it is done with the sandbox, and in which of a few ways. */
static json_t *describe_end(const char *cause)
{
    static const char *const changes[][2] = {
        {"closed", "closed"}, {"finished", "ended"}, {"timeout", "ended"},
        {"memory", "ended"},  {"failed", "ended"},   {"failed to start", "failed"},
    };

    for (size_t i = 0; i < ARRAY_LEN(changes); i++) {
        if (str_equal(cause, changes[i][0]))
            return json_pack("{s:s, s:s}", "change", changes[i][1], "cause", cause);
    }
    return json_pack("{s:s, s:s}", "change", "closed", "cause", ending_name(ENDING_DISCONNECTED));
}

int tether_on_end(struct monitor_call *call, struct error *err)
{
    struct tether *tether = tether_of(call);
    const char *id = cursor_str(call->body);
    const char *cause = cursor_str(call->body);
    size_t place = 0;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    TETHER_LOCKED(tether);
    struct tether_sandbox *box = tether_find(tether, id);
    if (!box) /* it went with an earlier connection */
        return 0;
    box->is_ending = true;
    EACH_MACHINE (machine, box)
        dismiss(machine);
    while (has_machines(box))
        pthread_cond_wait(&tether->changed, &tether->lock);
    finish(box, describe_end(cause));
    while (tether->sandboxes[place] != box)
        place++;
    box_free(&tether->sandboxes[place]);
    return 0;
}

/* Returns how it ended. The caller has the lock. */
static enum ending await_end(struct tether *tether, const char *name)
{
    struct tether_machine *machine;
    struct tether_sandbox *box;

    while ((machine = tether_find_machine(tether, name, &box)) && machine->state != MACHINE_NONE)
        pthread_cond_wait(&tether->changed, &tether->lock);
    return machine ? machine->ending : ENDING_DISCONNECTED;
}

int tether_on_session_end(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);
    struct tether_sandbox *box;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    TETHER_LOCKED(tether_of(call));
    struct tether_machine *machine = tether_find_machine(locked_tether, name, &box);
    if (machine)
        dismiss(machine);
    await_end(locked_tether, name);
    return 0;
}

/* The client may hear from the keeper that it is going before we do. */
int tether_on_ending_find(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    TETHER_LOCKED(tether_of(call));
    buffer_put_u32(&call->answer, await_end(locked_tether, name));
    buffer_put_u64(&call->answer, (uint64_t)clock_date_ms());
    return 0;
}

/* Writes the body of the keeper's request afresh. */
static int rewrite(struct tether_sandbox *box, uint32_t request, struct cursor *asked,
                   struct buffer *body, struct error *err)
{
    unsigned labels = 0;
    int r = 0;

    switch (request) {
    case SESSION_DIAL:
        buffer_put_u32(body, cursor_u32(asked) == SERVICE_INTERPRETER ? SERVICE_INTERPRETER
                                                                      : SERVICE_ENVD);
        buffer_put_u32(body, 0);
        return tether_log_add_labels(box, &labels, err); /* which fails if the task has gone */
    case SESSION_LABELS:
        labels = cursor_u32(asked) & LABELS_ALL;
        r = labels ? tether_log_add_labels(box, &labels, err) : 0;
        buffer_put_u32(body, labels);
        return r;
    case SESSION_POLICY: /* it can only close the network */
        buffer_put_str(body, "");
        buffer_put_u32(body, true);
        return 0;
    case SESSION_MASKS:
        buffer_put(body, asked->data + asked->pos, cursor_left(asked));
        return 0;
    case SESSION_DENIALS:
    case SESSION_TRANSFER:
        return 0;
    default:
        return err_set(err, -EPERM, "the server does not pass on request %u", request);
    }
}

int tether_on_session_ask(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);
    uint32_t request = cursor_u32(call->body);
    AUTO_BUFFER struct buffer body = {0};
    struct tether_sandbox *box;

    TETHER_LOCKED(tether_of(call));
    const struct tether_machine *machine = tether_find_machine(locked_tether, name, &box);
    if (!machine || machine->state != MACHINE_OPEN)
        return err_set(err, -ESRCH, TETHER_HAS_ENDED);
    int r = rewrite(box, request, call->body, &body, err);
    if (r < 0)
        return r;
    int fd = session_send(&this_host.home, name, request, &body, call->attached_fd, err);
    if (fd < 0)
        return fd;
    call->answer_fd = fd;
    return 0;
}

static bool has_session(struct tether *tether, const char *name)
{
    struct tether_sandbox *box;

    TETHER_LOCKED(tether);
    return tether_find_machine(tether, name, &box) != NULL;
}

int tether_on_search(struct monitor_call *call, struct error *err)
{
    const char *name = cursor_str(call->body);
    size_t len = MIN(cursor_left(call->body), SESSION_SEARCH_BYTES);
    const struct buffer text = {(uint8_t *)cursor_take(call->body, len), .len = len};

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (!has_session(tether_of(call), name))
        return err_set(err, -ESRCH, TETHER_HAS_ENDED);
    return secret_masks_search(&this_host.home, name, &text, &call->answer, err);
}

void tether_dismiss_all(struct tether *tether)
{
    TETHER_LOCKED(tether);
    tether->is_over = true;
    for (size_t i = 0; i < TETHER_SANDBOXES_MAX; i++) {
        if (!tether->sandboxes[i])
            continue;
        EACH_MACHINE (machine, tether->sandboxes[i])
            dismiss(machine);
    }
}

void tether_free_sandboxes(struct tether *tether)
{
    for (size_t i = 0; i < TETHER_SANDBOXES_MAX; i++) {
        if (tether->sandboxes[i])
            finish(tether->sandboxes[i], describe_end(""));
        box_free(&tether->sandboxes[i]);
    }
}
