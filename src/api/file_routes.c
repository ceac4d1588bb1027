#include "api/file_routes.h"

#include "api/console_address.h"
#include "api/fields.h"
#include "api/query.h"
#include "api/tokens.h"
#include "api/views.h"
#include "base/clock.h"
#include "base/io.h"
#include "client/files.h"

#define FILESYSTEM "/filesystem.Filesystem/"
#define ENTRIES_MAX 10000
#define ANSWER_MAX_BYTES (16 * MIB)
#define NAME_MAX_BYTES (3 * (size_t)NAME_MAX) /* if each byte has become U+FFFD */
#define PATIENCE_MS 60000
#define LINK_S 60

/* A guest must not be able to give a status, such as 401, that is about the client. */
static int code_of_refusal(unsigned status)
{
    return status == 404 ? -ENOENT : status == 400 || status == 403 ? -EINVAL : -EHOSTDOWN;
}

/* `ret_answer` is hostile, and may get NULL. */
static int ask(const struct client *client, const struct record *record, const char *target,
               const char *path, json_t **ret_answer, struct error *err)
{
    struct http_peer peer = http_peer_of_session(&this_host.home, record->session);
    const struct http_request request = {"POST", target, .type = "application/json"};
    json_auto_t *question =
        json_pack("{s:s, s:i, s:i}", "path", path, "depth", 1, "limit", ENTRIES_MAX + 1);
    AUTO_FREE char *text = json_dumps(question, JSON_COMPACT);
    AUTO_HTTP_LINK(link);

    if (!text || strlen(path) >= PATH_MAX)
        return err_set(err, -EINVAL, "a path is UTF-8 text of less than %d bytes", PATH_MAX);
    peer.stop_fd = client->link.fd;
    peer.deadline_ms = clock_ms() + PATIENCE_MS;
    int r = http_peer_ask(&peer, &request, &(struct buffer){(uint8_t *)text, .len = strlen(text)},
                          &link, err);
    if (r < 0)
        return r == -EREMOTEIO ? code_of_refusal(link.reader.head.status) : -EHOSTDOWN;
    if (link.reader.head.length > ANSWER_MAX_BYTES)
        return err_set(err, -EFBIG, "this folder is too large to list; use a terminal");
    r = http_peer_read_json(&peer, &link, ANSWER_MAX_BYTES, ret_answer, err);
    return r < 0 ? -EHOSTDOWN : 0;
}

/* A relative path begins in the user's home, which only the guest knows. */
static int look_up(const struct client *client, const struct record *record, const char *given,
                   char path[PATH_MAX], bool *ret_is_folder, struct error *err)
{
    json_auto_t *answer = NULL;

    int r = ask(client, record, FILESYSTEM "Stat", given, &answer, err);
    if (r < 0)
        return r;
    const json_t *entry = json_object_get(answer, "entry");
    const char *whole = *given == '/' ? given : json_get_text(entry, "path", "");
    if (*whole != '/' || path_format(path, "%s", whole) < 0)
        return err_set(err, -EHOSTDOWN, "the sandbox's answer is malformed");
    path_simplify(path);
    *ret_is_folder = files_is_folder(entry);
    return 0;
}

static const char *type_of(const json_t *entry)
{
    if (files_is_folder(entry))
        return "directory";
    return str_equal(json_get_text(entry, "type", ""), "FILE_TYPE_SYMLINK") ? "link" : "file";
}

/* NULL for one whose name no file could have. */
static json_t *view_entry(const json_t *entry)
{
    const char *name = json_get_text(entry, "name", "");
    const char *target = json_get_text(entry, "symlinkTarget", NULL);
    json_int_t size = strtoll(json_get_text(entry, "size", ""), NULL, 10);
    int64_t modified_ms = 0;

    if (!*name || strlen(name) > NAME_MAX_BYTES || strchr(name, '/') || str_equal(name, ".") ||
        str_equal(name, ".."))
        return NULL;
    clock_parse(json_get_text(entry, "modifiedTime", ""), &modified_ms);
    return json_pack("{s:s, s:s, s:I, s:o, s:s*}", "name", name, "type", type_of(entry), "size",
                     MIN(MAX(size, 0), RECORD_NUMBER_MAX), "modifiedAt", view_date(modified_ms),
                     "linkTarget", target && strlen(target) < PATH_MAX ? target : NULL);
}

int file_routes_list(struct client *client, struct error *err)
{
    AUTO_FREE char *given = query_text(client, "path");
    json_auto_t *answer = NULL;
    AUTO_RECORD(record);
    char path[PATH_MAX];
    bool is_folder;

    int r = client_find_running(client, &record, err);
    if (r < 0)
        return r;
    r = look_up(client, &record, given ?: "", path, &is_folder, err);
    if (r < 0)
        return r;
    if (!is_folder)
        return err_set(err, -EINVAL, "%.900s is not a folder", path);
    r = ask(client, &record, FILESYSTEM "ListDir", path, &answer, err);
    if (r < 0)
        return r;

    const json_t *entries = json_object_get(answer, "entries");
    json_t *views = json_array();
    for (size_t i = 0; i < MIN(json_array_size(entries), ENTRIES_MAX); i++)
        json_array_append_new(views, view_entry(json_array_get(entries, i)));
    return client_answer(client, 200,
                         json_pack("{s:s, s:o, s:b}", "path", path, "entries", views, "cut",
                                   json_array_size(entries) > ENTRIES_MAX));
}

int file_routes_link(struct client *client, struct error *err)
{
    static const struct field fields[] = {{"path", JSON_STRING}, {0}};
    AUTO_BUFFER struct buffer url = {0};
    AUTO_RECORD(record);
    char path[PATH_MAX];
    bool is_folder;

    int r = fields_check(client->body, fields, "", err);
    if (r < 0)
        return r;
    const char *given = json_get_text(client->body, "path", NULL);
    if (!given)
        return err_set(err, -EINVAL, "give the file's \"path\"");
    r = client_find_running(client, &record, err);
    if (r < 0)
        return r;
    r = look_up(client, &record, given, path, &is_folder, err);
    if (r < 0)
        return r;
    if (is_folder)
        return err_set(err, -EINVAL, "%.900s is a folder; 'cloche cp' copies those", path);
    r = console_address_put_api(&url, client, err);
    if (r < 0)
        return r;
    int64_t expiry_s = clock_date_ms() / 1000 + LINK_S;
    signed_url_put_download(&url, path, record.token, expiry_s);
    if (!buffer_text(&url))
        return err_set(err, -ENOMEM, "out of memory");
    return client_answer(
        client, 201,
        json_pack("{s:s, s:o}", "url", url.data, "expiresAt", view_date(1000 * expiry_s)));
}
