#include "egress/secret_search.h"

#include "base/json.h"
#include "wire/session_protocol.h"

#include <nettle/memops.h>
#include <sys/random.h>
#include <sys/socket.h>

#define NAME_SHOWN_BYTES 64

struct search {
    struct buffer text, answer;
    uint64_t base; /* of the hash */
};

static void search_done(struct search *search)
{
    buffer_done(&search->text);
    buffer_done(&search->answer);
}

/* By a rolling hash, whose time is the same however much of the value the text has. The time of
 * memmem() would let an asker find a value piece by piece. */
static void find_value(struct search *search, const char *name, const char *value)
{
    const uint8_t *text = search->text.data;
    uint64_t wanted = 0, hash = 0, weight = 1;
    size_t len = strlen(value);
    char shown[NAME_SHOWN_BYTES];

    if (len < SECRET_MIN_BYTES)
        return;
    for (size_t i = 0; i < len; i++) {
        wanted = wanted * search->base + (uint8_t)value[i];
        weight *= search->base;
    }
    for (size_t end = 0; end < search->text.len; end++) {
        hash = hash * search->base + text[end] - (end >= len ? weight * text[end - len] : 0);
        if (hash != wanted || end + 1 < len || !memeql_sec(text + end + 1 - len, value, len))
            continue;
        snprintf(shown, sizeof(shown), "%.*s", (int)strcspn(name, " "), name);
        buffer_put_u32(&search->answer, (uint32_t)(end + 1 - len));
        buffer_put_u32(&search->answer, (uint32_t)len);
        buffer_put_str(&search->answer, shown);
        return;
    }
}

static void find_secret(struct search *search, struct held_secret *held)
{
    const struct secret *secret = &held->definition.secret;
    struct error ignored; /* what it has read before is still looked for */

    if (secret->source == SECRET_FROM_FILE)
        secret_set_refresh(held, &ignored);
    for (size_t i = 0; i < SOURCE_KEY_COUNT; i++)
        find_value(search, secret->name, source_get(&held->source, source_key_names[i]));
}

void secret_search_serve(struct secret_set *set, int fd)
{
    AUTO(search_done) struct search search = {0};
    uint8_t *room = buffer_reserve(&search.text, SESSION_SEARCH_BYTES);
    const char *key;
    json_t *values;

    ssize_t len = room ? recv(fd, room, SESSION_SEARCH_BYTES, MSG_DONTWAIT) : -1;
    if (len <= 0 || getrandom(&search.base, sizeof(search.base), 0) < 0)
        return;
    search.text.len = (size_t)len;
    search.base |= 1;
    for (size_t i = 0; i < set->secret_count; i++)
        find_secret(&search, &set->secrets[i]);
    json_object_foreach (set->seen, key, values) {
        for (size_t i = 0; i < json_array_size(values); i++)
            find_value(&search, key, json_text_at(values, i));
    }
    send(fd, search.answer.data, search.answer.len, MSG_DONTWAIT | MSG_NOSIGNAL);
}
