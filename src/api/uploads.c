#include "api/uploads.h"

#include "api/query.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "base/reserve.h"
#include "net/connections.h"
#include "wire/monitor_link.h"

#include <pthread.h>

/* Past either, that owner's oldest goes. An upload goes with its file. */
#define UPLOADS_PER_OWNER 65536
#define OFFERS_PER_OWNER 4096 /* a client uses an offer at once, or never */
#define OFFER_MS (INT64_C(3600) * 1000)
#define UPLOAD_MAX_BYTES (4 * GIB)
#define OFFER_DIGITS 32

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* By the digest of their tokens: {"owner", "name", "until_ms"}. */
static json_t *offers;
/* By owner, the keys of `offers` and the uploads' names. Each is a set, with the oldest first. */
static json_t *offers_by_owner, *uploads_by_owner;

struct digest_hex uploads_name(const struct client *client, const char *hash)
{
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, client->owner);
    digest_add_str(&digest, hash);
    return digest_finish(&digest);
}

static int ask_monitor(enum monitor_request type, const char *name, int attached,
                       struct packet *answer, struct error *err)
{
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, name);
    AUTO_CLOSE int reply = monitor_begin(type, &body, attached, err);
    if (reply < 0)
        return reply;
    return monitor_await(reply, answer, err);
}

/* Makes `key` the newest of an owner's set. Returns the one that has made way for it, or "". The
 * caller has the lock. */
static struct digest_hex renew(json_t **sets, const char *owner, const char *key, size_t limit)
{
    struct digest_hex oldest = {""};

    *sets = *sets ?: json_object();
    if (!json_object_get(*sets, owner))
        json_object_set_new(*sets, owner, json_object());
    json_t *own = json_object_get(*sets, owner);
    json_object_del(own, key);
    json_object_set_new(own, key, json_true());
    if (json_object_size(own) > limit) {
        SET_TEXT(oldest.text, json_object_iter_key(json_object_iter(own)));
        json_object_del(own, oldest.text);
    }
    return oldest;
}

static void add_offer(const char *owner, const char *name, const char *token)
{
    const struct digest_hex key = digest_of(token, strlen(token));
    struct error ignored; /* `cloche gc` takes what is left */

    pthread_mutex_lock(&lock);
    offers = offers ?: json_object();
    json_object_set_new(offers, key.text,
                        json_pack("{s:s, s:s, s:I}", "owner", owner, "name", name, "until_ms",
                                  (json_int_t)clock_ms() + OFFER_MS));
    json_object_del(offers, renew(&offers_by_owner, owner, key.text, OFFERS_PER_OWNER).text);
    const struct digest_hex oldest = renew(&uploads_by_owner, owner, name, UPLOADS_PER_OWNER);
    pthread_mutex_unlock(&lock);
    if (*oldest.text)
        ask_monitor(MONITOR_UPLOAD_REMOVE, oldest.text, -1, NULL, &ignored);
}

int uploads_offer(struct client *client, struct error *err)
{
    AUTO_BUFFER struct buffer url = {0};
    const struct digest_hex name = uploads_name(client, client->second_id);
    AUTO_PACKET struct packet present = {0};
    char token[OFFER_DIGITS + 1];

    int r = ask_monitor(MONITOR_UPLOAD_EXISTS, name.text, -1, &present, err);
    if (r < 0)
        return r;
    if (random_hex(token, sizeof(token)) < 0)
        return err_sys(err, "draw a token");
    add_offer(client->owner, name.text, token);
    buffer_printf(&url, "%s://%s/templates/", api_scheme(),
                  http_get(&client->link.reader.head, "Host") ?: "localhost");
    percent_put(&url, client->id, strlen(client->id), "");
    buffer_printf(&url, "/files/upload?token=%s", token);
    return client_answer(client, 201,
                         json_pack("{s:b, s:o}", "present", cursor_u32(&present.body), "url",
                                   json_text(buffer_text(&url) ?: "")));
}

/* An offer is good for one upload. */
static json_t *take_offer(const char *token)
{
    const struct digest_hex key = digest_of(token, strlen(token));

    pthread_mutex_lock(&lock);
    json_auto_t *offer = json_incref(json_object_get(offers, key.text));
    json_object_del(offers, key.text);
    pthread_mutex_unlock(&lock);
    return json_get_int(offer, "until_ms") > (json_int_t)clock_ms() ? json_incref(offer) : NULL;
}

int uploads_receive(struct client *client, struct error *err)
{
    AUTO_FREE char *token = query_text(client, "token");
    uint64_t room = UPLOAD_MAX_BYTES;
    json_auto_t *offer = take_offer(token ?: "");
    const char *name = json_get_text(offer, "name", "");
    struct cursor part;

    if (!offer)
        return err_set(err, -ENOKEY, "the upload's URL is wrong, used or more than an hour old");
    int r = connections_claim(json_get_text(offer, "owner", ""), false, err);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = monitor_ask_for_fd(MONITOR_UPLOAD_CREATE, NULL, -1, err);
    if (fd < 0)
        return fd;
    while ((r = http_link_read(&client->link, &part)) > 0) {
        if (part.len > room)
            return err_set(err, -EFBIG, "one COPY may upload at most %d GiB",
                           (int)(UPLOAD_MAX_BYTES / GIB));
        r = reserve_check(&this_host.home, part.len, err);
        if (r < 0)
            return r;
        if (write_all(fd, part.data, part.len) < 0)
            return err_sys(err, "keep the upload");
        room -= part.len;
    }
    if (r < 0)
        return err_set(err, -EINVAL, "the upload was cut short");
    r = ask_monitor(MONITOR_UPLOAD_KEEP, name, fd, NULL, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, json_object());
}
