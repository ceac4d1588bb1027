#include "api/log_commands.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "http/frames.h"
#include "state/hold.h"

#define START_ROUTE "/process.Process/Start"
#define EVENT_MAX_BYTES (8 * KIB) /* of one that is not output */
#define SMALL_BODY_BYTES (64 * KIB)
#define HAND_OVER_MS 1000
#define USER_MAX_BYTES 256

/* The members of a request that its entry has too. */
static const char *const shown[] = {"language", "path", "source", "destination", "cwd", "code"};

static bool pass_read_body(struct witness *witness, struct http_link *client,
                           struct http_link *guest)
{
    struct buffer *body = &((struct command_witness *)witness)->body;

    /* A small one goes in one piece with the head. */
    if (body->len <= SMALL_BODY_BYTES)
        http_put_body(&guest->out, &client->reader.head, body->data, body->len);
    else
        http_link_write(guest, body->data, body->len);
    buffer_done(body); /* the command may run for days */
    return client->in_body ? forward_rest(client, guest) : http_link_end(guest);
}

/* As envd finds it. */
static void add_user(json_t *fields, const struct http_head *request)
{
    const char *login = http_get(request, "Authorization") ?: "";
    AUTO_FREE char *named = http_query(request->text, "username");
    AUTO_BUFFER struct buffer decoded = {0};
    const char *user = named ?: "";

    if (str_starts(login, "Basic ") &&
        base64_take(&decoded, login + strlen("Basic "), strlen(login) - strlen("Basic ")) &&
        buffer_text(&decoded))
        user = strtok_r((char *)decoded.data, ":", &(char *){NULL}) ?: "";
    if (*user)
        json_set_bytes(fields, "user", user, MIN(strlen(user), USER_MAX_BYTES));
}

static void add_process(json_t *fields, const struct http_head *request, const json_t *message,
                        const json_t *masks)
{
    const json_t *process = json_object_get(message, "process");
    json_auto_t *argv = json_pack("[s]", json_get_text(process, "cmd", ""));
    json_int_t timeout_ms = strtoll(http_get(request, "Connect-Timeout-Ms") ?: "", NULL, 10);

    json_array_extend(argv, json_object_get(process, "args"));
    command_entry_set_argv(fields, argv, masks);
    if (json_is_object(json_object_get(message, "pty")))
        json_object_set_new(fields, "terminal", json_true());
    if (timeout_ms > 0)
        json_object_set_new(fields, "time_limit_ms", json_integer(timeout_ms));
}

static json_t *list_texts(const json_t *given)
{
    json_t *texts = json_array();

    for (size_t i = 0; i < ARRAY_LEN(shown); i++)
        json_array_append(texts, json_object_get(given, shown[i]));
    json_array_append(texts, json_object_get(given, "cmd"));
    json_array_extend(texts, json_object_get(given, "args"));
    return texts;
}

/* Variables and keystrokes may be credentials. A digest of so little would give them away too. */
static json_t *describe(struct command_witness *command, const struct record *record)
{
    const struct http_head *request = &command->client->reader.head;
    const struct buffer *body = &command->body;
    bool is_process = command->kind == COMMAND_PROCESS;
    size_t skipped = is_process ? MIN(body->len, FRAME_HEAD_BYTES) : 0;
    json_auto_t *message = body->len > 0
                               ? json_loadb((char *)body->data + skipped, body->len - skipped,
                                            JSON_ALLOW_NUL | JSON_DISABLE_EOF_CHECK, NULL)
                               : NULL;
    const json_t *given = is_process ? json_object_get(message, "process") : message;
    const json_t *variables = json_object_get(given, is_process ? "envs" : "env_vars");
    json_t *fields = json_pack("{s:I}", "size", (json_int_t)body->len);

    command->masks = commands_masks(record, variables, list_texts(given));
    if (!message && (body->len > 0 || command->client->in_body))
        json_object_set_new(fields, "cut", json_true());
    else if (!json_object_get(message, "input") && json_object_size(variables) == 0)
        json_object_set_new(fields, "sha256", json_string(digest_of(body->data, body->len).text));
    command_entry_set_text(fields, "route", request->text, strcspn(request->text, "?"),
                           command->masks);
    for (size_t i = 0; i < ARRAY_LEN(shown); i++) {
        const json_t *text = json_object_get(given, shown[i]);
        if (json_is_string(text))
            command_entry_set_text(fields, shown[i], json_string_value(text),
                                   json_string_length(text), command->masks);
    }
    if (is_process)
        add_process(fields, request, message, command->masks);
    add_user(fields, request);
    return fields;
}

/* Releases `fields`. */
static void end(struct command_witness *command, json_t *fields)
{
    commands_end(&command->ticket, fields);
    *command->ticket.handle = '\0';
    command->witness.see_response = NULL;
}

static void see_cell(struct witness *witness, struct cursor part)
{
    struct command_witness *command = (struct command_witness *)witness;

    cell_watch_take(&command->cell, part);
    if (command->cell.has_ended)
        end(command, cell_watch_result(&command->cell, command->masks));
}

static void see_event(struct command_witness *command, const char *text, size_t len)
{
    static const char output[] = "{\"event\":{\"data\"";

    /* The result is written while the client deals with the command's end, and before it gets the
     * stream's last frame. So it costs no time, and is there when the client looks. */
    if (command->has_exited) {
        end(command, command_result_of_exit(&command->result));
        return;
    }
    if (len >= strlen(output) && memcmp(text, output, strlen(output)) == 0)
        return;
    json_auto_t *message = json_loadb(text, len, 0, NULL);
    const json_t *event = json_object_get(message, "event"),
                 *start = json_object_get(event, "start"),
                 *error = json_object_get(message, "error");
    if (start) {
        command->has_started = true;
        commands_set_pid(&command->ticket, json_get_int(start, "pid"));
    } else if (json_object_get(event, "end")) {
        exec_read_end(json_object_get(event, "end"), &command->result);
        command->has_exited = true;
    } else if (error && !command->has_started) {
        end(command, command_result_without_status("refused"));
    }
}

/* Gathers a frame until it has `len` bytes. Returns whether it has. */
static bool gather(struct buffer *frame, struct cursor *part, size_t len)
{
    size_t taken = MIN(len - MIN(frame->len, len), cursor_left(part));

    buffer_put(frame, cursor_take(part, taken), taken);
    return frame->len >= len;
}

static void see_frames(struct witness *witness, struct cursor part)
{
    struct command_witness *command = (struct command_witness *)witness;
    struct buffer *frame = &command->frame;

    while (witness->see_response) {
        size_t skipped = MIN(command->skipping, cursor_left(&part));
        cursor_take(&part, skipped);
        command->skipping -= skipped;
        if (!gather(frame, &part, FRAME_HEAD_BYTES))
            break;
        struct cursor head = cursor_over(frame->data + 1, FRAME_HEAD_BYTES - 1);
        size_t len = cursor_big_endian(&head, head.len);
        if (len > EVENT_MAX_BYTES || frame->data[0] & FRAME_RAW)
            command->skipping = len;
        else if (gather(frame, &part, FRAME_HEAD_BYTES + len))
            see_event(command, (char *)frame->data + FRAME_HEAD_BYTES, len);
        else
            break;
        frame->len = 0;
    }
    if (witness->see_response)
        commands_note_output(&command->ticket, &command->flow, part.len);
}

/* The first release's envd forgets a command once it has ended. So after its client has gone, its
 * stream is read on until the follower has had time to connect. */
static void hand_over(struct witness *witness)
{
    struct command_witness *command = (struct command_witness *)witness;
    struct cursor part;

    command->guest->watched_fd = -1;
    command->guest->deadline_ms = clock_ms() + HAND_OVER_MS;
    commands_follow(&command->ticket);
    while (witness->see_response && http_link_read(command->guest, &part) > 0)
        see_frames(witness, part);
}

int command_witness_init(struct command_witness *command, struct request_log *log, uint16_t port,
                         struct http_link *client, struct http_link *guest, struct error *err)
{
    struct http_head *request = &client->reader.head;
    bool is_start = port == ENVD_PORT && http_path_is(request->text, START_ROUTE);

    *command = (struct command_witness){
        .witness.pass_body = pass_read_body,
        .client = client,
        .guest = guest,
        .kind = is_start ? COMMAND_PROCESS : COMMAND_OTHER,
    };
    int r = http_link_read_all(client, &command->body, FRAME_MAX_BYTES);
    /* Without a task, it is for the guest to refuse one that is too large. */
    if (r < 0 && (r != -EFBIG || *log->record->task || command->body.failed))
        return err_set(err, r == -EFBIG ? r : -EINVAL,
                       "the request was too large, or was cut short");
    json_t *fields = describe(command, log->record);
    if (port == INTERPRETER_PORT && json_object_get(fields, "code"))
        command->kind = COMMAND_CELL;
    r = commands_begin(log->record, &log->task_log, log->labels, fields, &command->ticket, err);
    if (r < 0 || command->kind == COMMAND_OTHER)
        return r;
    command->witness.see_response = is_start ? see_frames : see_cell;
    if (is_start && log->record->protocol == 0)
        command->witness.see_break = hand_over;
    if (is_start)
        http_set(request, ENVD_HANDLE_HEADER, command->ticket.handle);
    return 0;
}

void command_witness_see_head(struct command_witness *command)
{
    if (command->guest->reader.head.status / 100 != 2)
        end(command, command_result_without_status("refused"));
    else if (command->kind == COMMAND_OTHER)
        end(command, command_result_of_exit(&(struct exec_result){0}));
}

/* The interpreter interrupts a cell whose client has gone, which is also how the SDKs time one out.
 * If the guest broke off instead, the hold waits for the step that did it, which says why. */
static void end_unanswered(struct command_witness *command)
{
    struct error ignored;
    AUTO_HOLD(hold);

    if (command->kind == COMMAND_CELL && http_link_is_stirred(command->client)) {
        end(command, command_result_without_status("interrupt"));
        return;
    }
    hold_take(&hold, command->ticket.sandbox, &ignored);
    end(command, command_result_without_status("unknown"));
}

void command_witness_done(struct command_witness *command)
{
    if (*command->ticket.handle && command->has_exited)
        end(command, command_result_of_exit(&command->result));
    else if (*command->ticket.handle && command->kind == COMMAND_PROCESS)
        commands_follow(&command->ticket);
    else if (*command->ticket.handle)
        end_unanswered(command);
    buffer_done(&command->body);
    buffer_done(&command->frame);
    json_decref(command->masks);
}
