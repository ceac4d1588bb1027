#include "api/uploads.h"

#include "api/keys.h"
#include "base/clock.h"
#include "base/encoding.h"
#include "base/io.h"
#include "base/reserve.h"
#include "template/store.h"

#include <pthread.h>

#define OFFERS_MAX 512 /* the oldest then goes, with its file */
#define OFFER_MS (UINT64_C(3600) * 1000)
#define UPLOAD_MAX_BYTES (4 * GIB)
#define TOKEN_DIGITS 32

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct offer {
    char token[TOKEN_DIGITS + 1];
    char *path;
    uint64_t until_ms;
} offers[OFFERS_MAX];
static size_t offer_count;

void uploads_path(const struct client *client, const char *hash, char path[PATH_MAX])
{
    struct digest digest;

    digest_init(&digest);
    digest_add_str(&digest, client->owner);
    digest_add_str(&digest, hash);
    path_format(path, "%s/" STEP_CACHE "/upload-v1-%s", api.home.path, digest_finish(&digest).text);
}

static void add_offer(struct offer offer)
{
    pthread_mutex_lock(&lock);
    struct offer *slot = &offers[offer_count++ % OFFERS_MAX], old = *slot;
    *slot = offer;
    bool is_wanted = !old.path;
    for (size_t i = 0; i < OFFERS_MAX && !is_wanted; i++)
        is_wanted = offers[i].path && str_equal(offers[i].path, old.path);
    if (!is_wanted)
        unlink(old.path);
    pthread_mutex_unlock(&lock);
    free(old.path);
}

int uploads_offer(struct client *client, struct error *err)
{
    struct offer offer = {.until_ms = clock_ms() + OFFER_MS};
    AUTO_BUFFER struct buffer url = {0};
    char path[PATH_MAX];

    uploads_path(client, client->second_id, path);
    if (random_hex(offer.token, sizeof(offer.token)) < 0 || !(offer.path = strdup(path)))
        return err_sys(err, "draw a token");
    add_offer(offer);
    buffer_printf(&url, "%s://%s/templates/", api.cluster ? "https" : "http",
                  http_get(&client->link.reader.head, "Host") ?: "localhost");
    percent_put(&url, client->id, strlen(client->id), "");
    buffer_printf(&url, "/files/upload?token=%s", offer.token);
    http_link_answer(&client->link, 201,
                     json_pack("{s:b, s:o}", "present", access(path, F_OK) == 0, "url",
                               json_text(buffer_text(&url) ?: "")),
                     "");
    return 0;
}

/* An offer is good for one upload. */
static bool take_offer(const char *token, char path[PATH_MAX])
{
    bool found = false;

    pthread_mutex_lock(&lock);
    for (struct offer *offer = offers; offer < offers + OFFERS_MAX && !found; offer++) {
        found = offer->until_ms > clock_ms() && tokens_equal(token, offer->token) &&
                path_format(path, "%s", offer->path) == 0;
        offer->until_ms = found ? 0 : offer->until_ms;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

int uploads_receive(struct client *client, struct error *err)
{
    AUTO_FREE char *token = http_query(client->link.reader.head.text, "token");
    uint64_t room = UPLOAD_MAX_BYTES;
    char path[PATH_MAX];
    struct cursor part;
    int r;

    if (!take_offer(token ?: "", path))
        return err_set(err, -ENOKEY, "the upload's URL is wrong, used or more than an hour old");
    AUTO_CLOSE int cache = home_open_dir(&api.home, STEP_CACHE, err);
    AUTO_CLOSE int fd = openat(cache, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    while ((r = http_link_read(&client->link, &part)) > 0) {
        if (part.len > room)
            return err_set(err, -EFBIG, "one COPY may upload at most %d GiB",
                           (int)(UPLOAD_MAX_BYTES / GIB));
        r = reserve_check(&api.home, part.len, err);
        if (r < 0)
            return r;
        if (write_all(fd, part.data, part.len) < 0)
            return err_sys(err, "keep the upload");
        room -= part.len;
    }
    if (r < 0)
        return err_set(err, -EINVAL, "the upload was cut short");
    if ((unlink(path) < 0 && errno != ENOENT) || publish_once(fd, cache, basename(path)) < 0)
        return err_sys(err, "keep the upload");
    http_link_answer(&client->link, 200, json_object(), "");
    return 0;
}
