/* What comes from a cluster's store. The first byte says what the rest is: a page of S3's list, an
 * error of S3's, a document as the confined parser hands it to root, or a template's tags. */
#include "cluster/document.h"
#include "cluster/s3_http.h"
#include "cluster/s3_keys.h"
#include "fuzz.h"
#include "jail/child.h"
#include "net/http_client.h"
#include "template/tag_table.h"

#define LAST_PAGE "<ListBucketResult/>"

enum subject {
    SUBJECT_LIST,
    SUBJECT_ERROR,
    SUBJECT_DOCUMENT,
    SUBJECT_TAGS,
    SUBJECT_COUNT
};

static const struct cluster cluster = {.store.authority = "store", .region = "here"};
static struct cursor next_answer;
static unsigned next_status;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(http_client_init) __wrap_http_client_init;
__typeof__(http_client_call) __wrap_http_client_call;
__typeof__(s3_get) __wrap_s3_get;
__typeof__(child_call) __wrap_child_call;

int s3_keys_get(bool have_expired, json_t **ret_keys, struct error *err)
{
    (void)have_expired, (void)err;
    *ret_keys = json_pack("{s:s, s:s}", "AccessKeyId", "id", "SecretAccessKey", "key");
    return 0;
}

int __wrap_http_client_init(struct http_client *client, const struct endpoint *server,
                            struct error *err)
{
    (void)client, (void)server, (void)err;
    return 0;
}

/* Answers once with the input, and then with an empty list. */
int __wrap_http_client_call(struct http_client *client, const struct http_head *request,
                            struct http_call *call, struct error *err)
{
    (void)client, (void)err;
    /* The store's token must not change the request's form. */
    fuzz_require(!strpbrk(request->text, " #\r\n"));
    call->status = next_status;
    call->answer->len = 0;
    buffer_put(call->answer, next_answer.data, next_answer.len);
    next_answer = cursor_over(LAST_PAGE, strlen(LAST_PAGE));
    next_status = 200;
    return 0;
}

int __wrap_s3_get(const struct cluster *config, const char *key, size_t limit, struct buffer *body,
                  struct etag *ret_etag, struct error *err)
{
    (void)config, (void)key, (void)limit, (void)body, (void)ret_etag, (void)err;
    return 0;
}

int __wrap_child_call(const struct child_job *job, struct buffer *answer, struct error *err)
{
    (void)job, (void)err;
    buffer_put(answer, next_answer.data, next_answer.len);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void check_list(unsigned status)
{
    AUTO_BUFFER struct buffer entries = {0};
    struct error err;

    next_status = status;
    fuzz_require(s3_http_init(&cluster, &err) == 0);
    if (s3_http_list("", &entries, &err) < 0)
        return;
    struct cursor in = cursor_over(entries.data, entries.len);
    while (fuzz_has_more(&in)) {
        cursor_str(&in);
        cursor_str(&in);
        cursor_u64(&in);
    }
    fuzz_require(cursor_finished(&in));
}

/* Root writes such values out again, and they must read back the same. */
static void check_document(void)
{
    json_auto_t *value = NULL;
    struct error err;

    if (document_load(&cluster, "key", &value, &err) < 0)
        return;
    AUTO_FREE char *text = json_dumps(value, 0);
    json_auto_t *again = json_loads(text, 0, NULL);
    fuzz_require(json_equal(value, again));
}

static void require_storable(const struct tag_table *table)
{
    json_auto_t *once = tag_table_write(table);
    AUTO_TAG_TABLE(again);
    struct error err;

    fuzz_require(tag_table_read(once, &again, &err) == 0);
    json_auto_t *twice = tag_table_write(&again);
    fuzz_require(json_equal(once, twice));
}

/* An edit's kind, selector and tags come before the table. */
static void check_tags(struct cursor *input)
{
    enum tag_edit_kind kind = fuzz_byte(input) % (TAG_EDIT_REMOVE + 1);
    AUTO_FREE char *selector = fuzz_text(input);
    AUTO_FREE char *tags = fuzz_text(input);
    struct template_build build = {.image = digest_of("", 0)};
    json_auto_t *document =
        json_loadb((const char *)input->data + input->pos, input->len - input->pos, 0, NULL);
    AUTO_TAG_TABLE(table);
    struct error err;

    if (tag_table_read(document, &table, &err) < 0)
        return;
    require_storable(&table);
    build.id = build_id_of(&build.image);
    const struct tag_edit edit = {kind, selector, tags, "o", &build};
    if (tag_table_edit(&table, "name", &edit, &err) == 0 && table.build_count > 0)
        require_storable(&table);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct cursor input = cursor_over(data, size);
    enum subject subject = fuzz_byte(&input) % SUBJECT_COUNT;

    next_answer = cursor_over(data + input.pos, size - input.pos);
    if (subject == SUBJECT_TAGS)
        check_tags(&input);
    else if (subject == SUBJECT_DOCUMENT)
        check_document();
    else
        check_list(subject == SUBJECT_LIST ? 200 : 404);
    return 0;
}
