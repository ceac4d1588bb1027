#include "cluster/s3.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "egress/sigv4.h"

#include <expat.h>
#include <stdarg.h>

#define ATTEMPTS 3
#define RETRY_US 200000
#define PATIENCE_MS 30000
#define ANSWER_MAX_BYTES (4 * MIB) /* of a page of a list, or a document */
#define LIST_MAX_PAGES 10000
#define DOCUMENT_VERSION 1

struct request {
    const char *method, *key, *query;
    const struct buffer *body;
    const char *condition;
    size_t limit;
    struct buffer *answer;
    struct etag etag;
    unsigned status;
    bool was_repeated;
};

struct s3_key s3_key(const char *format, ...)
{
    struct s3_key key;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(key.text, sizeof(key.text), format, arguments);
    va_end(arguments);
    return key;
}

static bool put_head(const struct cluster *cluster, const struct request *request,
                     struct buffer *out)
{
    AUTO(http_head_done) struct http_head head = {.method = request->method, .keep_alive = true};
    const struct buffer *body = request->body ?: &(struct buffer){.data = (uint8_t *)""};
    const struct digest_hex hash = digest_of(body->data, body->len);
    struct sigv4_scope scope = {.service = "s3",
                                .headers = "if-match;if-none-match;x-amz-content-sha256"};
    struct buffer target = {0};
    char length[24];

    snprintf(scope.region, sizeof(scope.region), "%s", cluster->region);
    snprintf(length, sizeof(length), "%zu", body->len);
    buffer_printf(&target, "%s%s", cluster->store.path,
                  request->key           ? "/" S3_PREFIX
                  : *cluster->store.path ? ""
                                         : "/");
    percent_put(&target, request->key ?: "", strlen(request->key ?: ""), "/");
    buffer_printf(&target, "%s", request->query ?: "");
    head.text = buffer_text(&target);
    bool made =
        head.text && http_add(&head, "Host", cluster->store.authority) &&
        http_add(&head, "X-Amz-Content-SHA256", hash.text) &&
        (!request->body || http_add(&head, "Content-Length", length)) &&
        (!request->condition || http_add(&head, *request->condition ? "If-Match" : "If-None-Match",
                                         *request->condition ? request->condition : "*")) &&
        sigv4_sign(&head, &scope, &(struct sigv4_keys){cluster->key_id, cluster->secret, ""},
                   hash.text, time(NULL));
    head.length = body->len;
    if (made)
        http_put_head(out, &head);
    return made;
}

static int attempt(const struct cluster *cluster, struct request *request, struct error *err)
{
    AUTO(http_link_done) struct http_link link = {.fd = -1};

    request->answer->len = 0;
    int r = endpoint_connect(&cluster->store, &link, err);
    if (r < 0 || !put_head(cluster, request, &link.out))
        return r ?: err_set(err, -EINVAL, "the request cannot be signed");
    link.timeout_ms = PATIENCE_MS;
    http_link_write(&link, request->body ? request->body->data : NULL,
                    request->body ? request->body->len : 0);
    r = http_link_read_head(&link)
            ?: http_link_read_all(&link, request->answer, MAX(request->limit, ANSWER_MAX_BYTES));
    if (r < 0)
        return err_set(err, r, "its answer %s", r == -EFBIG ? "is too large" : "did not come");
    request->status = link.reader.head.status;
    snprintf(request->etag.text, sizeof(request->etag.text), "%s",
             http_get(&link.reader.head, "ETag") ?: "");
    return 0;
}

static int perform(const struct cluster *cluster, struct request *request, struct error *err)
{
    int r = attempt(cluster, request, err);

    for (int i = 1; i < ATTEMPTS && (r < 0 || request->status >= 500); i++) {
        usleep((unsigned)i * RETRY_US);
        request->was_repeated = true;
        r = attempt(cluster, request, err);
    }
    if (r < 0 || request->status < 300)
        return r < 0 ? err_wrap(err, -ECOMM, "the cluster's store") : 0;

    const char *code = strstr(buffer_text(request->answer) ?: "", "<Code>");
    code = code ? code + strlen("<Code>") : "";
    bool is_missing = request->status == 404 && !str_starts(code, "NoSuchBucket");
    r = request->condition && (is_missing || request->status == 409 || request->status == 412)
            ? -ESTALE
        : is_missing ? -ENOENT
                     : -ECOMM;
    return err_set(err, r, "the cluster's store answers %u %.*s to %s %s", request->status,
                   (int)MIN(strcspn(code, "<"), 60), code, request->method,
                   request->key ?: "its list");
}

int s3_get(const struct cluster *cluster, const char *key, size_t limit, struct buffer *body,
           struct etag *ret_etag, struct error *err)
{
    struct request request = {"GET", key, .limit = limit, .answer = body};

    int r = perform(cluster, &request, err);
    if (ret_etag)
        *ret_etag = request.etag;
    return r;
}

int s3_put(const struct cluster *cluster, const char *key, const struct buffer *body,
           const char *condition, struct etag *ret_etag, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};
    struct request request = {"PUT", key, NULL, body, condition, .answer = &answer};
    struct error ignored;

    int r = body->failed ? err_set(err, -ENOMEM, "out of memory") : perform(cluster, &request, err);
    /* What stands in the way may be our own first try, whose answer was lost. */
    if (r == -ESTALE && request.was_repeated &&
        s3_get(cluster, key, body->len, &answer, &request.etag, &ignored) == 0 &&
        answer.len == body->len && memcmp(answer.data, body->data, body->len) == 0)
        r = 0;
    if (ret_etag)
        *ret_etag = request.etag;
    return r;
}

int s3_delete(const struct cluster *cluster, const char *key, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};

    int r = perform(cluster, &(struct request){"DELETE", key, .answer = &answer}, err);
    return r == -ENOENT ? 0 : r;
}

struct page {
    json_t *objects;
    struct buffer text; /* of the present element */
    json_t *fields;     /* the text of each since the last object */
    struct buffer next; /* the query's part for the page after */
};

static void on_text(void *context, const char *text, int len)
{
    buffer_put(&((struct page *)context)->text, text, (size_t)len);
}

static void on_start(void *context, const char *name, const char **attributes)
{
    (void)name, (void)attributes;
    ((struct page *)context)->text.len = 0;
}

static void on_end(void *context, const char *name)
{
    struct page *page = context;
    const char *key = json_get_text(page->fields, "Key", "");
    int64_t modified_ms = clock_date_ms();

    if (str_equal(name, "NextContinuationToken") && page->text.len > 0) {
        buffer_printf(&page->next, "&continuation-token=");
        percent_put(&page->next, page->text.data, page->text.len, "");
    } else if (!str_equal(name, "Contents")) {
        json_object_set_new(page->fields, name, json_string(buffer_text(&page->text)));
    } else if (str_starts(key, S3_PREFIX)) {
        clock_parse(json_get_text(page->fields, "LastModified", ""), &modified_ms);
        json_object_set_new(page->objects, key + strlen(S3_PREFIX),
                            json_pack("{s:s, s:I}", "etag", json_get_text(page->fields, "ETag", ""),
                                      "modified_ms", (json_int_t)modified_ms));
    }
}

static int read_page(const struct buffer *xml, struct page *page, struct error *err)
{
    XML_Parser parser = XML_ParserCreate(NULL);

    if (!parser)
        return err_set(err, -ENOMEM, "out of memory");
    page->next.len = 0;
    XML_SetUserData(parser, page);
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    bool whole = XML_Parse(parser, (char *)xml->data, (int)xml->len, true) == XML_STATUS_OK &&
                 json_object_get(page->fields, "ListBucketResult");
    XML_ParserFree(parser);
    return whole ? 0
                 : err_set(err, -ECOMM,
                           "the cluster's store sent no list; \"store\" must be a bucket's URL");
}

int s3_list(const struct cluster *cluster, const char *prefix, json_t *objects, struct error *err)
{
    json_auto_t *fields = json_object();
    struct page page = {objects, .fields = fields};
    int r = 0;

    for (int count = 0; r == 0 && (count == 0 || page.next.len > 0); count++) {
        AUTO_BUFFER struct buffer query = {0};
        AUTO_BUFFER struct buffer xml = {0};
        buffer_printf(&query, "?list-type=2%s&prefix=", buffer_text(&page.next) ?: "");
        const struct s3_key whole = s3_key(S3_PREFIX "%s", prefix);
        percent_put(&query, whole.text, strlen(whole.text), "");
        r = count == LIST_MAX_PAGES ? err_set(err, -ECOMM, "the cluster's store sends a list without end")
                                    : perform(cluster, &(struct request){"GET", NULL, buffer_text(&query), .answer = &xml}, err) ?: read_page(&xml, &page, err);
    }
    buffer_done(&page.text);
    buffer_done(&page.next);
    return r == -ENOENT ? -ECOMM : r;
}

int s3_load(const struct cluster *cluster, const char *key, json_t **ret, struct etag *ret_etag,
            struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};

    int r = s3_get(cluster, key, 0, &text, ret_etag, err);
    *ret = r < 0 ? NULL : json_loadb((char *)text.data, text.len, 0, NULL);
    if (r == 0 && json_get_int(*ret, "version") != DOCUMENT_VERSION)
        return err_set(err, -EPROTONOSUPPORT,
                       "%s in the cluster's store is damaged, or from a later release", key);
    return r;
}

int s3_save(const struct cluster *cluster, const char *key, json_t *document, const char *condition,
            struct etag *ret_etag, struct error *err)
{
    json_auto_t *owned = document;
    char nonce[25];

    if (random_hex(nonce, sizeof(nonce)) < 0 ||
        json_object_update_new(
            owned, json_pack("{s:i, s:s}", "version", DOCUMENT_VERSION, "nonce", nonce)) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);
    return s3_put(
        cluster, key,
        &(struct buffer){.data = (uint8_t *)text, .len = strlen(text ?: ""), .failed = !text},
        condition, ret_etag, err);
}

int s3_check(const struct cluster *cluster, struct error *err)
{
    struct etag first;
    struct error ignored;
    char name[17];

    if (random_hex(name, sizeof(name)) < 0)
        return err_sys(err, "draw a name");
    const struct s3_key key = s3_key("checks/%s", name);
    int r = s3_save(cluster, key.text, json_object(), S3_ABSENT, &first, err)
                ?: s3_save(cluster, key.text, json_object(), first.text, NULL, err);
    if (r == 0 && (s3_save(cluster, key.text, json_object(), S3_ABSENT, NULL, err) != -ESTALE ||
                   s3_save(cluster, key.text, json_object(), first.text, NULL, err) != -ESTALE))
        r = err_set(
            err, -ENOTSUP,
            "the cluster's store ignores If-Match or If-None-Match, so a sandbox could resume twice; use one with conditional writes");
    s3_delete(cluster, key.text, &ignored);
    return r;
}
