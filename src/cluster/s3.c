#include "cluster/s3.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "cluster/s3_keys.h"
#include "egress/sigv4.h"

#include <expat.h>
#include <poll.h>
#include <stdarg.h>

/* A store that asks for patience gets up to 22 s of it. One that does not answer is soon given up,
 * since a client may be waiting. */
#define ATTEMPTS 10
#define ATTEMPTS_UNANSWERED 4
#define FIRST_WAIT_MS 100
#define LONGEST_WAIT_MS 5000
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
    char code[64]; /* of an error, as S3 names it */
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
                     const json_t *keys, struct buffer *out)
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
        sigv4_sign(&head, &scope,
                   &(struct sigv4_keys){json_get_text(keys, "AccessKeyId", ""),
                                        json_get_text(keys, "SecretAccessKey", ""),
                                        json_get_text(keys, "SessionToken", "")},
                   hash.text, time(NULL));
    head.length = body->len;
    if (made)
        http_put_head(out, &head);
    return made;
}

static int attempt(const struct cluster *cluster, struct request *request, struct error *err)
{
    AUTO(http_link_done) struct http_link link = {.fd = -1};
    json_auto_t *keys = NULL;

    request->answer->len = 0;
    int r = store_keys_get(cluster, &keys, err);
    if (r == 0)
        r = endpoint_connect(&cluster->store, &link, err);
    if (r < 0)
        return r;
    if (!put_head(cluster, request, keys, &link.out))
        return err_set(err, -EINVAL, "the request cannot be signed");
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
    const char *code =
        request->status < 300 ? NULL : strstr(buffer_text(request->answer) ?: "", "<Code>");
    code = code ? code + strlen("<Code>") : "";
    snprintf(request->code, sizeof(request->code), "%.*s", (int)strcspn(code, "<"), code);
    return 0;
}

static bool is_passing(const struct request *request)
{
    unsigned status = request->status;

    return status == 408 || status == 429 || (status >= 500 && status != 501) ||
           str_equal(request->code, "RequestTimeout") ||
           str_equal(request->code, "ConditionalRequestConflict") ||
           str_equal(request->code, "OperationAborted");
}

/* `result` is what the latest of `made` attempts returned. */
static bool is_worth_repeating(const struct cluster *cluster, const struct request *request,
                               int result, int made)
{
    if (result < 0)
        return made < ATTEMPTS_UNANSWERED;
    if (str_equal(request->code, "ExpiredToken"))
        return made < 2 && store_keys_expire(cluster);
    return made < ATTEMPTS && is_passing(request);
}

/* From half of the wait to all of it, so that nodes that failed together do not return together. */
static void back_off(int made)
{
    uint32_t most_ms = MIN(FIRST_WAIT_MS << (made - 1), LONGEST_WAIT_MS);

    poll(NULL, 0, (int)(most_ms - arc4random_uniform(most_ms / 2)));
}

static int code_of_failure(const struct request *request)
{
    bool is_missing = request->status == 404 && !str_equal(request->code, "NoSuchBucket");
    bool conflicts = request->status == 412 || (request->status == 409 && !is_passing(request));

    if (request->condition && (is_missing || conflicts))
        return -ESTALE;
    if (request->condition && request->status == 501)
        return -ENOTSUP;
    return is_missing ? -ENOENT : -ECOMM;
}

static int perform(const struct cluster *cluster, struct request *request, struct error *err)
{
    int r = attempt(cluster, request, err);

    for (int made = 1; is_worth_repeating(cluster, request, r, made); made++) {
        back_off(made);
        request->was_repeated = true;
        r = attempt(cluster, request, err);
    }
    if (r < 0)
        return err_wrap(err, -ECOMM, "the cluster's store");
    if (request->status < 300)
        return 0;
    return err_set(err, code_of_failure(request), "the cluster's store answers %u %s to %s %s",
                   request->status, request->code, request->method, request->key ?: "its list");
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

static int expect_refusal(const struct cluster *cluster, const char *key, const char *condition,
                          struct error *err)
{
    int r = s3_save(cluster, key, json_object(), condition, NULL, err);

    if (r == 0)
        return err_set(err, -ENOTSUP, "the cluster's store ignores If-Match or If-None-Match");
    return r == -ESTALE ? 0 : r;
}

int s3_check(const struct cluster *cluster, struct error *err)
{
    struct etag first;
    struct error ignored;
    char name[17];

    if (random_hex(name, sizeof(name)) < 0)
        return err_sys(err, "draw a name");
    const struct s3_key key = s3_key("checks/%s", name);
    int r = s3_save(cluster, key.text, json_object(), S3_ABSENT, &first, err);
    if (r == -ECOMM)
        return r;
    if (r == 0)
        r = s3_save(cluster, key.text, json_object(), first.text, NULL, err);
    if (r == 0)
        r = expect_refusal(cluster, key.text, S3_ABSENT, err);
    if (r == 0)
        r = expect_refusal(cluster, key.text, first.text, err);
    s3_delete(cluster, key.text, &ignored);
    if (r == -ENOTSUP)
        return err_wrap(
            err, r,
            "without conditional writes a sandbox could resume twice; use a store that has them");
    return r;
}
