/* Posts each approval that waits, as the Standard Webhooks specification has it.
 *
 * An event only prompts a look at the API's list. So there is no queue to overflow, what was asked
 * while the server was down is posted too, and what has been decided meanwhile is not.
 */
#include "base/clock.h"
#include "base/encoding.h"
#include "export/exporter.h"
#include "export/feed.h"
#include "export/receiver.h"

#include <nettle/hmac.h>

#define SECRET_VARIABLE "CLOCHE_WEBHOOK_SECRET"
#define SECRET_PREFIX "whsec_"
#define SECRET_MIN_BYTES 24
#define LIST_MAX_BYTES GIB
#define REST_US 200000

static struct receiver receiver;
static struct buffer secret;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_news;
} state = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, true};

static int read_secret(const char *text, struct error *err)
{
    size_t start = strlen(SECRET_PREFIX);

    if (!str_starts(text, SECRET_PREFIX) ||
        !base64_take(&secret, text + start, strlen(text + start)) || secret.len < SECRET_MIN_BYTES)
        return err_set(err, -EINVAL,
                       SECRET_VARIABLE ": write " SECRET_PREFIX " and then at least %d bytes in "
                                       "base64, like " SECRET_PREFIX "$(openssl rand -base64 32)",
                       SECRET_MIN_BYTES);
    return 0;
}

static int init(const char *url, struct error *err)
{
    const char *text = getenv(SECRET_VARIABLE);

    int r = text ? read_secret(text, err) : 0;
    if (r < 0)
        return r;
    return receiver_init(&receiver, exporter_webhook.option, url, "", err);
}

static void take(const char *line, size_t len)
{
    json_auto_t *entry = json_loadb(line, len, JSON_ALLOW_NUL, NULL);
    const char *event = json_get_text(entry, "event", "");

    if (!str_equal(event, "ask") && !str_equal(event, "missed"))
        return;
    pthread_mutex_lock(&state.lock);
    state.has_news = true;
    pthread_cond_signal(&state.changed);
    pthread_mutex_unlock(&state.lock);
}

static void await_news(void)
{
    pthread_mutex_lock(&state.lock);
    while (!state.has_news)
        pthread_cond_wait(&state.changed, &state.lock);
    state.has_news = false;
    pthread_mutex_unlock(&state.lock);
}

static bool sign(const char *id, const char *date, const struct buffer *body)
{
    AUTO_BUFFER struct buffer message = {0};
    AUTO_BUFFER struct buffer header = {0};
    uint8_t code[SHA256_DIGEST_SIZE];
    struct hmac_sha256_ctx hmac;

    buffer_printf(&message, "%s.%s.", id, date);
    buffer_put(&message, body->data, body->len);
    hmac_sha256_set_key(&hmac, secret.len, secret.data);
    hmac_sha256_update(&hmac, message.len, message.data);
    hmac_sha256_digest(&hmac, sizeof(code), code);
    buffer_printf(&header, "v1,");
    base64_put(&header, code, sizeof(code));
    return !message.failed && buffer_text(&header) &&
           http_set(&receiver.request, "Webhook-Signature", (char *)header.data);
}

/* `text` is what a chat's incoming webhook shows. It has none of the guest's words, which the chat
 * would take for links and mentions. */
static enum delivery post(const char *id, json_t *approval)
{
    json_auto_t *message = json_pack(
        "{s:s, s:O?, s:o, s:O}", "type", "approval.requested", "timestamp",
        json_object_get(approval, "askedAt"), "text",
        json_sprintf("Cloche is holding an action until a person decides the approval %s.", id),
        "data", approval);
    AUTO_FREE char *text = json_dumps(message, JSON_COMPACT | JSON_ENSURE_ASCII);
    const struct buffer body = {(uint8_t *)text, .len = strlen(text ?: "")};
    char date[24];

    snprintf(date, sizeof(date), "%lld", (long long)(clock_date_ms() / 1000));
    if (!text || !http_set(&receiver.request, "Webhook-Id", id) ||
        !http_set(&receiver.request, "Webhook-Timestamp", date) ||
        (secret.len > 0 && !sign(id, date, &body)))
        return DELIVERY_REFUSED;
    return receiver_post(&receiver, &body);
}

static json_t *list_waiting(void)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_HTTP_LINK(link);
    struct error err;

    if (feed_open(FEED_APPROVALS, &link, &err) < 0 ||
        http_link_read_all(&link, &text, LIST_MAX_BYTES) < 0)
        return NULL;
    return json_loadb((char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
}

/* `posted` has the ids of those that have been posted and still wait. Returns how long to wait
 * before another try, or 0 if none is needed. */
static unsigned post_waiting(json_t *posted)
{
    json_auto_t *waiting = list_waiting();
    json_auto_t *still = json_object();
    bool is_away = false, has_failed = false;
    json_t *approval;
    size_t i;

    if (!waiting)
        return 1;
    json_array_foreach (waiting, i, approval) {
        const char *id = json_get_text(approval, "approvalID", "");
        if (json_object_get(posted, id)) {
            json_object_set_new(still, id, json_true());
        } else if (!is_away) {
            enum delivery delivery = post(id, approval);
            if (delivery == DELIVERY_DONE)
                json_object_set_new(still, id, json_true());
            is_away = delivery == DELIVERY_LATER;
            has_failed |= delivery != DELIVERY_DONE;
        }
    }
    json_object_clear(posted);
    json_object_update(posted, still);
    return has_failed ? receiver.wait_s : 0;
}

static void *deliver(void *unused)
{
    json_auto_t *posted = json_object();

    for (;;) {
        await_news();
        for (unsigned wait_s; (wait_s = post_waiting(posted)) > 0;)
            sleep(wait_s);
        usleep(REST_US);
    }
    return unused;
}

/* It needs no time at the end, since the next server posts what still waits. */
const struct exporter exporter_webhook = {"--approval-webhook", init, take, deliver, NULL};
