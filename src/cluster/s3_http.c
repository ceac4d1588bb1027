#include "cluster/s3_http.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "cluster/s3_keys.h"
#include "cluster/s3_protocol.h"
#include "egress/sigv4.h"
#include "net/http_client.h"

#include <expat.h>
#include <poll.h>

/* A store that asks for patience gets up to 22 s of it. One that does not answer is soon given up,
 * since a client may be waiting. */
#define ATTEMPTS 10
#define ATTEMPTS_UNANSWERED 4
#define FIRST_WAIT_MS 100
#define LONGEST_WAIT_MS 5000
#define PATIENCE_S 30
#define LIST_MAX_PAGES 10000

struct request {
    const char *method, *key, *query;
    const char *condition;
    struct http_call call;
    char code[64]; /* of an error, as S3 names it */
};

static const struct cluster *cluster;
static struct http_client client;

int s3_http_init(const struct cluster *config, struct error *err)
{
    cluster = config;
    return http_client_init(&client, &cluster->store, err);
}

static char *make_target(const struct request *request)
{
    struct buffer target = {0};

    buffer_printf(&target, "%s", cluster->store.path);
    if (request->key) {
        buffer_printf(&target, "/" S3_PREFIX);
        percent_put(&target, request->key, strlen(request->key), "/");
    } else {
        buffer_printf(&target, "%s%s", *cluster->store.path ? "" : "/", request->query);
    }
    if (!buffer_text(&target))
        buffer_done(&target);
    return (char *)target.data;
}

static bool add_condition(struct http_head *head, const char *condition)
{
    if (!condition)
        return true;
    if (str_equal(condition, S3_ABSENT))
        return http_add(head, "If-None-Match", "*");
    return http_add(head, "If-Match", condition);
}

/* libcurl can sign too, but 7.88 signs a query as it is written, where S3 sorts it first. */
static bool make_head(const struct request *request, const json_t *keys, struct http_head *head)
{
    const struct buffer *body = request->call.body;
    const struct digest_hex hash = body ? digest_of(body->data, body->len) : digest_of("", 0);
    const struct sigv4_keys signer = {json_get_text(keys, "AccessKeyId", ""),
                                      json_get_text(keys, "SecretAccessKey", ""),
                                      json_get_text(keys, "SessionToken", "")};
    struct sigv4_scope scope = {.service = "s3",
                                .headers = "if-match;if-none-match;x-amz-content-sha256"};

    snprintf(scope.region, sizeof(scope.region), "%s", cluster->region);
    head->method = request->method;
    head->text = make_target(request);
    return head->text && http_add(head, "Host", cluster->store.authority) &&
           http_add(head, "X-Amz-Content-SHA256", hash.text) &&
           add_condition(head, request->condition) &&
           sigv4_sign(head, &scope, &signer, hash.text, time(NULL));
}

static void note_code(struct request *request)
{
    const char *text = request->call.status < 300 ? NULL : buffer_text(request->call.answer);
    const char *code = text ? strstr(text, "<Code>") : NULL;

    code = code ? code + strlen("<Code>") : "";
    snprintf(request->code, sizeof(request->code), "%.*s", (int)strcspn(code, "<"), code);
}

static int attempt(struct request *request, struct error *err)
{
    AUTO(http_head_done) struct http_head head = {0};
    json_auto_t *keys = NULL;

    bool have_expired = str_equal(request->code, "ExpiredToken");
    *request->code = '\0';
    int r = s3_keys_get(have_expired, &keys, err);
    if (r < 0)
        return r;
    if (!make_head(request, keys, &head))
        return err_set(err, -EINVAL, "the request cannot be signed");

    r = http_client_call(&client, &head, &request->call, err);
    if (r < 0)
        return r;
    note_code(request);
    return 0;
}

static bool is_passing(const struct request *request)
{
    unsigned status = request->call.status;

    return status == 408 || status == 429 || (status >= 500 && status != 501) ||
           str_equal(request->code, "RequestTimeout") ||
           str_equal(request->code, "ConditionalRequestConflict") ||
           str_equal(request->code, "OperationAborted");
}

/* `result` is what the latest of `made` attempts returned. */
static bool is_worth_repeating(const struct request *request, int result, int made)
{
    if (result < 0)
        return made < ATTEMPTS_UNANSWERED;
    if (str_equal(request->code, "ExpiredToken"))
        return made < 2 && cluster->key_command;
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
    bool is_missing = request->call.status == 404 && !str_equal(request->code, "NoSuchBucket");
    bool conflicts =
        request->call.status == 412 || (request->call.status == 409 && !is_passing(request));

    if (request->condition && (is_missing || conflicts))
        return -ESTALE;
    if (request->condition && request->call.status == 501)
        return -ENOTSUP;
    return is_missing ? -ENOENT : -ECOMM;
}

static int perform(struct request *request, struct error *err)
{
    request->call.silence_s = PATIENCE_S;
    request->call.answer_max_bytes = MAX(request->call.answer_max_bytes, S3_DOCUMENT_MAX_BYTES);

    int r = attempt(request, err);
    for (int made = 1; is_worth_repeating(request, r, made); made++) {
        back_off(made);
        r = attempt(request, err);
    }
    if (r < 0)
        return err_wrap(err, -ECOMM, "the cluster's store");
    if (request->call.status < 300)
        return 0;
    return err_set(err, code_of_failure(request), "the cluster's store answers %u %s to %s %s",
                   request->call.status, request->code, request->method,
                   request->key ?: "its list");
}

int s3_http_get(const char *key, size_t limit, struct buffer *body, struct etag *ret_etag,
                struct error *err)
{
    struct request request = {"GET", key, .call = {.answer_max_bytes = limit, .answer = body}};

    int r = perform(&request, err);
    if (r < 0)
        return r;
    snprintf(ret_etag->text, sizeof(ret_etag->text), "%s", request.call.etag);
    return 0;
}

static bool is_stored(const char *key, const struct buffer *body, struct etag *ret_etag)
{
    AUTO_BUFFER struct buffer stored = {0};
    struct error ignored;

    if (s3_http_get(key, body->len, &stored, ret_etag, &ignored) < 0 || stored.len != body->len)
        return false;
    return stored.len == 0 || memcmp(stored.data, body->data, body->len) == 0;
}

int s3_http_put(const char *key, const struct buffer *body, const char *condition,
                struct etag *ret_etag, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};
    struct request request = {"PUT", key, .condition = condition,
                              .call = {.body = body, .answer = &answer}};

    int r = perform(&request, err);
    /* What stands in the way may be our own first try, whose answer was lost. */
    if (r == -ESTALE && request.call.times_sent > 1 && is_stored(key, body, ret_etag))
        return 0;
    if (r < 0)
        return r;
    snprintf(ret_etag->text, sizeof(ret_etag->text), "%s", request.call.etag);
    return 0;
}

int s3_http_delete(const char *key, struct error *err)
{
    AUTO_BUFFER struct buffer answer = {0};

    int r = perform(&(struct request){"DELETE", key, .call.answer = &answer}, err);
    return r == -ENOENT ? 0 : r;
}

struct page {
    struct buffer *entries;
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
        buffer_put_str(page->entries, key + strlen(S3_PREFIX));
        buffer_put_str(page->entries, json_get_text(page->fields, "ETag", ""));
        buffer_put_u64(page->entries, (uint64_t)modified_ms);
    }
}

static void page_done(struct page *page)
{
    json_decref(page->fields);
    buffer_done(&page->text);
    buffer_done(&page->next);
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
    if (!whole)
        return err_set(err, -ECOMM,
                       "the cluster's store sent no list; \"store\" must be a bucket's URL");
    return 0;
}

static int fetch_page(const char *prefix, struct page *page, struct error *err)
{
    AUTO_BUFFER struct buffer query = {0};
    AUTO_BUFFER struct buffer xml = {0};

    buffer_printf(&query, "?list-type=2%s&prefix=", buffer_text(&page->next) ?: "");
    percent_put(&query, S3_PREFIX, strlen(S3_PREFIX), "");
    percent_put(&query, prefix, strlen(prefix), "");
    if (!buffer_text(&query) || page->next.failed)
        return err_set(err, -ENOMEM, "out of memory");

    int r =
        perform(&(struct request){"GET", .query = (char *)query.data, .call.answer = &xml}, err);
    if (r < 0)
        return r == -ENOENT ? -ECOMM : r;
    return read_page(&xml, page, err);
}

int s3_http_list(const char *prefix, struct buffer *entries, struct error *err)
{
    AUTO(page_done) struct page page = {entries, .fields = json_object()};

    for (int count = 0; count < LIST_MAX_PAGES && entries->len <= S3_LIST_MAX_BYTES; count++) {
        int r = fetch_page(prefix, &page, err);
        if (r < 0 || page.next.len == 0)
            return r;
    }
    return err_set(err, -ECOMM, "the cluster's store sends a list without end");
}
