#include "api/log_requests.h"

#include "client/log_entries.h"
#include "client/session_link.h"
#include "http/frames.h"
#include "http/upload.h"
#include "net/forward.h"
#include "net/signed_request.h"

#define FRAME_HEAD_BYTES 5

struct request_log {
    struct witness witness; /* first */
    struct log log;
    unsigned labels; /* of the request's body */
    struct buffer body;
    int failure;
    struct error *err;
};

static void request_log_done(struct request_log *request_log)
{
    log_close(&request_log->log);
    buffer_done(&request_log->body);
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

static int pass_file(struct request_log *request_log, struct upload *upload, const char *path)
{
    struct digest digest;
    struct cursor part;
    int r;

    digest_init(&digest);
    while ((r = upload_read(upload, &part, request_log->err)) > 0)
        digest_add(&digest, part.data, part.len);
    struct digest_hex sum = digest_finish(&digest);
    json_t *fields = log_entry_file(path, digest.size, &sum, request_log->labels);
    if (r < 0) /* some of it may be there all the same */
        json_object_set_new(fields, "cut", json_true());
    int logged = log_add(&request_log->log, "input", request_log->labels, fields, request_log->err);
    return logged < 0 ? logged : r;
}

/* The guest gets the bytes as they came, and reads them with the same code. */
static bool pass_upload(struct witness *witness, struct http_link *client, struct http_link *guest)
{
    struct request_log *request_log = (struct request_log *)witness;
    AUTO_FREE char *given = http_query(client->reader.head.text, "path");
    AUTO(upload_done) struct upload upload = {.copy = guest};
    char name[PATH_MAX];

    int r = upload_init(&upload, client, request_log->err);
    while (r == 0 && (r = upload_next(&upload, name, request_log->err)) > 0)
        r = pass_file(request_log, &upload, given ?: name);
    request_log->failure = guest->failed ? 0 : r;
    return r == 0 && http_link_end(guest);
}

static bool pass_read_body(struct witness *witness, struct http_link *client,
                           struct http_link *guest)
{
    const struct buffer *body = &((struct request_log *)witness)->body;

    (void)client;
    return http_link_write(guest, body->data, body->len) && http_link_end(guest);
}

/* Variables and keystrokes may be credentials. A digest of so little would give them away too. */
static json_t *describe(const char *target, const struct buffer *body)
{
    size_t skipped =
        http_path_is(target, "/process.Process/Start") ? MIN(body->len, FRAME_HEAD_BYTES) : 0;
    json_auto_t *json = body->len > 0 ? json_loadb((char *)body->data + skipped,
                                                   body->len - skipped, JSON_ALLOW_NUL, NULL)
                                      : NULL;
    const json_t *process = json_object_get(json, "process"),
                 *args = json_object_get(process, "args"), *code = json_object_get(json, "code");
    json_t *fields = json_pack("{s:I, s:s}", "size", (json_int_t)body->len, "sha256",
                               digest_of(body->data, body->len).text);
    static const char *const shown[] = {"language", "path", "source", "destination", "cwd"};

    if (json_object_get(json, "input") || json_object_size(json_object_get(process, "envs")) > 0 ||
        json_object_size(json_object_get(json, "env_vars")) > 0)
        json_object_del(fields, "sha256");
    log_entry_set_text(fields, "route", target, strcspn(target, "?"));
    for (size_t i = 0; i < ARRAY_LEN(shown); i++) {
        const char *text = json_get_text(process ?: json, shown[i], NULL);
        if (text)
            log_entry_set_text(fields, shown[i], text, strlen(text));
    }
    if (json_is_string(code))
        log_entry_set_text(fields, "code", json_string_value(code), json_string_length(code));
    if (skipped > 0) {
        json_t *argv = json_pack("[s]", json_get_text(process, "cmd", ""));
        size_t room = LOG_ENTRY_TEXT_BYTES;
        for (size_t i = 0; i < json_array_size(args) && room > 0; i++) {
            const char *word = json_text_at(args, i);
            AUTO_FREE char *start = strndup(word, room);
            json_array_append_new(argv, json_text(start ?: ""));
            room -= MIN(room, strlen(word) + 1);
        }
        json_object_update_new(
            fields, json_pack("{s:o, s:o*}", "argv", argv, "cut", room ? NULL : json_true()));
    }
    return fields;
}

static bool only_looks(const struct http_head *request)
{
    static const char *const routes[] = {
        "/process.Process/List",
        "/process.Process/Connect",
        "/process.Process/Update",
        "/filesystem.Filesystem/Stat",
        "/filesystem.Filesystem/ListDir",
        "/filesystem.Filesystem/WatchDir",
        "/filesystem.Filesystem/GetWatcherEvents",
    };

    for (size_t i = 0; i < ARRAY_LEN(routes); i++) {
        if (http_path_is(request->text, routes[i]))
            return true;
    }
    return request_only_reads(request);
}

/* Before it runs. */
static int log_command(struct request_log *request_log, struct http_link *client, struct error *err)
{
    const char *target = client->reader.head.text;

    if (http_path_is(target, "/process.Process/StreamInput"))
        return err_set(err, -ENOTSUP, "a task's log cannot follow StreamInput; use SendInput");
    int r = http_link_read_all(client, &request_log->body, FRAME_MAX_BYTES);
    if (r < 0)
        return err_set(err, r == -EFBIG ? r : -EINVAL,
                       "the request was too large, or was cut short");
    request_log->witness.pass_body = pass_read_body;
    return log_add(&request_log->log, "command", request_log->labels,
                   describe(target, &request_log->body), err);
}

/* Whoever knows a sandbox's id can visit its ports, and so would be a way out for its private data.
 */
static int admit_visitor(struct client *client, const struct passage *passage,
                         struct request_log *request_log, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    char line[400];

    int r = raise_labels(client, LABEL_UNTRUSTED, err);
    if (r < 0)
        return r;
    unsigned labels = client->guest_labels | request_log->log.chain.labels | request_log->labels;
    bool allowed =
        !labels_seal(labels | LABEL_UNTRUSTED) || passage->has_token || passage->has_traffic_token;
    if (request_log->log.fd >= 0) {
        snprintf(line, sizeof(line), "%s %.*s", request->method, (int)strcspn(request->text, "?"),
                 request->text);
        json_t *fields = json_pack(
            "{s:o, s:b, s:s, s:o}", "target", json_sprintf("sandbox:%u", passage->port), "inward",
            true, "verdict", allowed ? "allow" : "deny", "request", json_text(line));
        r = log_add(&request_log->log, "network", LABEL_UNTRUSTED, fields, err);
        if (r < 0)
            return r;
    }
    if (!allowed)
        return err_set(err, -EPERM,
                       "this sandbox holds private data, so its ports take only requests with its "
                       "access token or a traffic token");
    return 0;
}

/* With a `range`, the size and the digest are that part's. */
static int log_download(struct request_log *request_log, const struct http_head *request,
                        const char *range, struct error *err)
{
    AUTO_FREE char *path = http_query(request->text, "path");
    struct digest *digest = request_log->witness.response;
    struct digest_hex sum = digest_finish(digest);

    int r = log_refresh(&request_log->log, err);
    if (r < 0)
        return r;
    json_t *fields = log_entry_file(path ?: "", digest->size, &sum, request_log->log.chain.labels);
    if (range)
        log_entry_set_text(fields, "range", range, strlen(range));
    return log_add(&request_log->log, "artifact", 0, fields, err);
}

static int open_log(struct log *log, const struct record *record, struct error *err)
{
    if (!*record->task)
        return 0;
    int r = task_open_log(log, &this_host.home, record->task, record->id, err);
    if (r < 0)
        return r;
    return log_refresh(log, err);
}

/* All that must happen before the guest sees the request. */
static int admit(struct client *client, const struct passage *passage, bool is_upload,
                 struct request_log *request_log, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    bool is_visit = !port_is_service(passage->port);

    int r = read_labels(request, passage, is_visit || is_upload, &request_log->labels, err);
    if (r < 0)
        return r;
    r = open_log(&request_log->log, passage->record, err);
    if (r < 0)
        return r;
    if (is_visit)
        r = admit_visitor(client, passage, request_log, err);
    else if (*passage->record->task && !is_upload && !only_looks(request))
        r = log_command(request_log, &client->link, err);
    if (r < 0)
        return r;
    return raise_labels(client, request_log->labels | request_log->log.chain.labels, err);
}

int log_requests_forward(struct client *client, const struct passage *passage, struct error *err)
{
    const struct http_head *request = &client->link.reader.head;
    const char *task = passage->record->task;
    bool is_file = port_is_service(passage->port) && http_path_is(request->text, "/files");
    bool is_upload = is_file && !request_only_reads(request);
    AUTO(request_log_done) struct request_log request_log = {.log.fd = -1, .err = err};
    struct digest download;
    bool sent;

    int r = admit(client, passage, is_upload, &request_log, err);
    if (r == -ENOENT)
        return err_set(err, -EPERM, "the sandbox's task %s has been removed", task);
    if (r < 0)
        return r;

    digest_init(&download);
    if (*task && is_upload)
        request_log.witness.pass_body = pass_upload;
    else if (*task && is_file && str_equal(request->method, "GET"))
        request_log.witness.response = &download;
    if (!forward_request(&client->link, &client->guest, NULL, &request_log.witness, &sent))
        return request_log.failure < 0 ? request_log.failure : -ESRCH;
    if (passage->is_signed && !signed_request_amend_response(request, &client->guest.reader.head)) {
        http_link_done(&client->guest);
        return err_set(err, -EHOSTDOWN, "the sandbox's answer has too many headers");
    }
    const struct http_head *response = &client->guest.reader.head;
    AUTO_FREE char *range =
        response->status == 206 ? strdup(http_get(response, "Content-Range") ?: "") : NULL;
    forward_response(&client->link, &client->guest, &request_log.witness, sent);
    /* It is too late to refuse. The next request meets the same fault. */
    if (request_log.witness.response && request_log.witness.response_is_whole)
        log_download(&request_log, request, range, err);
    return 0;
}
