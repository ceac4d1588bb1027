#include "client/secret_masks.h"

#include "base/clock.h"
#include "base/io.h"
#include "client/log_entries.h"
#include "client/masking.h"
#include "client/remote_server.h"
#include "client/session_link.h"
#include "policy/secret.h"
#include "wire/monitor_link.h"
#include "wire/mux.h"

#include <poll.h>
#include <sys/socket.h>

#define ANSWER_MS 1000
#define ANSWER_MAX_BYTES (256 * KIB)
/* Of one text: all that a log shows, and a value that begins at the very end of that. */
#define SEARCHED_BYTES (LOG_ENTRY_TEXT_BYTES + SECRET_MAX_BYTES)

/* No value has a NUL in it, so none can span two texts. */
static void join(struct buffer *joined, const json_t *texts)
{
    for (size_t i = 0; i < json_array_size(texts) && joined->len < SESSION_SEARCH_BYTES; i++) {
        const json_t *text = json_array_get(texts, i);
        size_t len = MIN(json_string_length(text), SEARCHED_BYTES);
        if (len < SECRET_MIN_BYTES)
            continue;
        buffer_put(joined, json_string_value(text), len);
        buffer_put(joined, "", 1);
    }
    joined->len = MIN(joined->len, SESSION_SEARCH_BYTES);
}

int secret_masks_search(const struct home *home, const char *session, const struct buffer *text,
                        struct buffer *answer, struct error *err)
{
    AUTO(close_pair) int ends[2] = {-1, -1};
    uint64_t deadline_ms = clock_ms() + ANSWER_MS;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return err_sys(err, "create a socket");
    mux_widen(ends[0]);
    if (write(ends[0], text->data, text->len) != (ssize_t)text->len)
        return err_set(err, -EIO, "the text does not fit in a socket");
    AUTO_CLOSE int asked = session_send(home, session, SESSION_SEARCH, NULL, ends[1], err);
    if (asked < 0)
        return asked;
    close_fd(&ends[1]);
    /* A keeper that has no secrets, or does not know the request, drops the socket unread. */
    while (read_all(ends[0], answer, ANSWER_MAX_BYTES) < 0 && errno != ECONNRESET) {
        if (errno != EAGAIN ||
            poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, poll_timeout(deadline_ms)) == 0)
            return err_set(err, -ETIMEDOUT, "cloche-secrets does not answer");
    }
    return 0;
}

/* The text could not be waiting in a socket that a tunnel has only just made. */
static int search_remotely(const char *session, const struct buffer *text, struct buffer *answer,
                           struct error *err)
{
    AUTO_PACKET struct packet found = {0};
    AUTO_BUFFER struct buffer body = {0};

    buffer_put_str(&body, session);
    buffer_put(&body, text->data, text->len);
    int r = monitor_ask(MONITOR_REMOTE_SEARCH, &body, &found, err);
    if (r < 0)
        return r;
    size_t len = cursor_left(&found.body);
    buffer_put(answer, cursor_take(&found.body, len), len);
    return 0;
}

static void add_mask(json_t *masks, const void *value, size_t len, const char *name)
{
    json_object_setn_new_nocheck(masks, value, len, json_text(name));
}

static bool take_answer(json_t *masks, const struct buffer *text, const struct buffer *answer)
{
    for (struct cursor found = cursor_over(answer->data, answer->len); cursor_left(&found) > 0;) {
        size_t start = cursor_u32(&found), len = cursor_u32(&found);
        const char *name = cursor_str(&found);
        if (found.failed || len == 0 || start + len > text->len)
            return false;
        add_mask(masks, text->data + start, len, name);
    }
    return true;
}

void secret_masks_add(json_t *masks, const struct home *home, const char *session,
                      const json_t *texts)
{
    AUTO_BUFFER struct buffer answer = {0};
    AUTO_BUFFER struct buffer text = {0};
    struct error ignored;

    join(&text, texts);
    if (text.len == 0)
        return;
    int r = remote_is_on() ? search_remotely(session, &text, &answer, &ignored)
                           : secret_masks_search(home, session, &text, &answer, &ignored);
    if (r == 0 && take_answer(masks, &text, &answer))
        return;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *whole = json_text_at(texts, i);
        if (strlen(whole) >= SECRET_MIN_BYTES)
            add_mask(masks, whole, strlen(whole), MASKING_WITHHELD);
    }
}
