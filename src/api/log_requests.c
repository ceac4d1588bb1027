#include "api/log_requests.h"

#include "api/log_commands.h"
#include "api/log_files.h"
#include "client/masking.h"
#include "client/session_link.h"
#include "net/signed_request.h"
#include "wire/batch.h"

#define VISIT_SHOWN_BYTES 400

enum request_kind {
    REQUEST_VISIT, /* to one of the sandbox's own ports */
    REQUEST_UPLOAD,
    REQUEST_DOWNLOAD,
    REQUEST_LOOK,
    REQUEST_INPUT, /* for a command that runs already */
    REQUEST_INPUT_STREAM,
    REQUEST_COMMAND,
};

/* At most one of the two is used. */
struct witnesses {
    struct file_witness files;
    struct command_witness command;
    struct witness none, *used;
};

static void witnesses_done(struct witnesses *witnesses)
{
    file_witness_done(&witnesses->files);
    command_witness_done(&witnesses->command);
}

static enum request_kind kind_of(const struct http_head *request, uint16_t port)
{
    static const struct {
        const char *path;
        enum request_kind kind;
    } routes[] = {
        {"/process.Process/List", REQUEST_LOOK},
        {"/process.Process/Connect", REQUEST_LOOK},
        {"/process.Process/Update", REQUEST_LOOK},
        {"/process.Process/SendInput", REQUEST_INPUT},
        {"/process.Process/SendRawInput", REQUEST_INPUT},
        {"/process.Process/CloseStdin", REQUEST_INPUT},
        {"/process.Process/StreamInput", REQUEST_INPUT_STREAM},
        {BATCH_WRITE_ROUTE, REQUEST_UPLOAD},
        {BATCH_READ_ROUTE, REQUEST_DOWNLOAD},
        {"/filesystem.Filesystem/Stat", REQUEST_LOOK},
        {"/filesystem.Filesystem/ListDir", REQUEST_LOOK},
        {"/filesystem.Filesystem/WatchDir", REQUEST_LOOK},
        {"/filesystem.Filesystem/CreateWatcher", REQUEST_LOOK},
        {"/filesystem.Filesystem/GetWatcherEvents", REQUEST_LOOK},
        {"/filesystem.Filesystem/RemoveWatcher", REQUEST_LOOK},
    };

    if (!port_is_service(port))
        return REQUEST_VISIT;
    if (http_path_is(request->text, "/files") && !request_only_reads(request))
        return REQUEST_UPLOAD;
    if (http_path_is(request->text, "/files") && str_equal(request->method, "GET"))
        return REQUEST_DOWNLOAD;
    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        if (http_path_is(request->text, routes[i].path))
            return routes[i].kind;
    }
    return request_only_reads(request) ? REQUEST_LOOK : REQUEST_COMMAND;
}

/* A command is the agent's own word, and has only the labels of what the agent has read. */
static int read_labels(const struct http_head *request, const struct passage *passage, bool is_data,
                       unsigned *ret, struct error *err)
{
    /* The second is how the SDKs send a file's metadata. */
    const char *said =
        http_get(request, "X-Cloche-Labels") ?: http_get(request, "X-Metadata-cloche_labels");

    *ret = is_data ? LABEL_UNTRUSTED : 0;
    if (!said || !passage->has_token)
        return 0;
    return labels_parse(said, ret, err);
}

static int raise_labels(struct client *client, unsigned labels, struct error *err)
{
    char session[sizeof(client->guest_key)];

    if ((labels & ~client->guest_labels) == 0)
        return 0;
    snprintf(session, sizeof(session), "%.*s", (int)strcspn(client->guest_key, ":"),
             client->guest_key);
    return session_label(&this_host.home, session, labels, &client->guest_labels, err);
}

static json_t *describe_visit(const struct http_head *request, const struct passage *passage,
                              bool allowed)
{
    json_auto_t *masks =
        commands_masks(passage->record, NULL, json_pack("[o]", json_text(request->text)));
    AUTO_BUFFER struct buffer line = {0};

    buffer_printf(&line, "%s ", request->method);
    masking_apply(&line, masks, request->text, strcspn(request->text, "?"), VISIT_SHOWN_BYTES);
    return json_pack("{s:o, s:b, s:s, s:o}", "target", json_sprintf("sandbox:%u", passage->port),
                     "inward", true, "verdict", allowed ? "allow" : "deny", "request",
                     json_text(buffer_text(&line) ?: ""));
}

/* Whoever knows a sandbox's id can visit its ports, and so would be a way out for its private data.
 */
static int admit_visitor(struct client *client, const struct passage *passage,
                         struct request_log *log, struct error *err)
{
    int r = raise_labels(client, LABEL_UNTRUSTED, err);
    if (r < 0)
        return r;
    unsigned labels = client->guest_labels | request_log_labels(log);
    bool allowed =
        !labels_seal(labels | LABEL_UNTRUSTED) || passage->has_token || passage->has_traffic_token;
    r = request_log_add(log, "network", LABEL_UNTRUSTED,
                        describe_visit(&client->link.reader.head, passage, allowed), err);
    if (r < 0)
        return r;
    if (!allowed)
        return err_set(err, -EPERM,
                       "this sandbox holds private data, so its ports take only requests with its "
                       "access token or a traffic token");
    return 0;
}

/* Input gets an entry only if that is how its task learns of a label. */
static int admit_input(struct request_log *log, enum request_kind kind, struct error *err)
{
    if (!*log->record->task)
        return 0;
    if (kind == REQUEST_INPUT_STREAM)
        return err_set(err, -ENOTSUP, "a task's log cannot follow StreamInput; use SendInput");
    if ((log->labels & ~log->task_log.chain.labels) == 0)
        return request_log_check_room(log, err);
    json_t *fields =
        json_pack("{s:s, s:o}", "change", "labelled", "labels", labels_to_json(log->labels));
    return request_log_add(log, "lifecycle", log->labels, fields, err);
}

static int log_request(struct client *client, const struct passage *passage, enum request_kind kind,
                       struct request_log *log, struct witnesses *witnesses, struct error *err)
{
    if (kind == REQUEST_VISIT)
        return admit_visitor(client, passage, log, err);
    if (kind == REQUEST_LOOK || !commands_are_logged(passage->record))
        return 0;
    if (kind == REQUEST_INPUT || kind == REQUEST_INPUT_STREAM)
        return admit_input(log, kind, err);
    if (kind == REQUEST_COMMAND) {
        witnesses->used = &witnesses->command.witness;
        return command_witness_init(&witnesses->command, log, passage->port, &client->link,
                                    &client->guest, err);
    }
    witnesses->used = &witnesses->files.witness;
    file_witness_init(&witnesses->files, log, &client->link, &client->guest, err);
    return 0;
}

/* All that must happen before the guest sees the request. */
static int admit(struct client *client, const struct passage *passage, struct request_log *log,
                 struct witnesses *witnesses, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    enum request_kind kind = kind_of(request, passage->port);

    int r = read_labels(request, passage, kind == REQUEST_VISIT || kind == REQUEST_UPLOAD,
                        &log->labels, err);
    if (r < 0)
        return r;
    r = request_log_open(log, passage->record, err);
    if (r < 0)
        return r;
    r = log_request(client, passage, kind, log, witnesses, err);
    if (r < 0)
        return r;
    return raise_labels(client, request_log_labels(log), err);
}

int log_requests_forward(struct client *client, const struct passage *passage, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    AUTO_REQUEST_LOG(log);
    AUTO(witnesses_done) struct witnesses witnesses = {.used = &witnesses.none};
    bool sent;

    int r = admit(client, passage, &log, &witnesses, err);
    if (r < 0)
        return r;
    if (!forward_request(&client->link, &client->guest, NULL, witnesses.used, &sent))
        return witnesses.files.failure < 0 ? witnesses.files.failure : -ESRCH;
    if (passage->is_signed && !signed_request_amend_response(request, &client->guest.reader.head)) {
        http_link_done(&client->guest);
        return err_set(err, -EHOSTDOWN, "the sandbox's answer has too many headers");
    }
    if (witnesses.used == &witnesses.files.witness)
        file_witness_see_head(&witnesses.files);
    if (witnesses.used == &witnesses.command.witness)
        command_witness_see_head(&witnesses.command);
    forward_response(&client->link, &client->guest, witnesses.used, sent);
    return 0;
}
