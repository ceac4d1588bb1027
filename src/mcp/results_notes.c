#include "mcp/results_notes.h"

#include "base/text.h"
#include "wire/tree.h"

#include <inttypes.h>
#include <stdarg.h>

#define PATHS_IN_A_NOTE 10
#define PATH_SHOWN_BYTES 200
#define TOLD_MAX 100000
#define PENDING_MAX_BYTES (16 * KIB)

void results_notes_init(struct results_notes *notes)
{
    *notes = (struct results_notes){PTHREAD_MUTEX_INITIALIZER, .told = json_object()};
}

void results_notes_done(struct results_notes *notes)
{
    json_decref(notes->told);
    buffer_done(&notes->pending);
}

void results_notes_add(struct results_notes *notes, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    int len = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (len < 0) {
        text = NULL;
        return;
    }
    pthread_mutex_lock(&notes->lock);
    /* The oldest give way, since the latest say how things are now. */
    while (notes->pending.len > PENDING_MAX_BYTES) {
        const uint8_t *end = memchr(notes->pending.data, '\n', notes->pending.len);
        buffer_consume(&notes->pending,
                       end ? (size_t)(end + 1 - notes->pending.data) : notes->pending.len);
    }
    buffer_printf(&notes->pending, "[");
    text_escape(&notes->pending, text, (size_t)len, TEXT_ONE_LINE);
    buffer_printf(&notes->pending, "]\n");
    pthread_mutex_unlock(&notes->lock);
}

void results_notes_take(struct results_notes *notes, struct buffer *text)
{
    pthread_mutex_lock(&notes->lock);
    buffer_put(text, notes->pending.data, notes->pending.len);
    buffer_done(&notes->pending);
    pthread_mutex_unlock(&notes->lock);
}

/* The notice that there are too many begins at another path each time, and is still the same news.
 */
static bool is_news(struct results_notes *notes, const struct artifact *item)
{
    bool is_count = item->withheld == artifacts_notice(TREE_TOO_MANY);
    char key[PATH_MAX + 32];

    snprintf(key, sizeof(key), "%s %s", item->withheld->reason, is_count ? "" : item->path);
    pthread_mutex_lock(&notes->lock);
    bool is_new = !json_object_get(notes->told, key) &&
                  (is_count || json_object_size(notes->told) < TOLD_MAX);
    if (is_new)
        json_object_set_new_nocheck(notes->told, key, json_true());
    pthread_mutex_unlock(&notes->lock);
    return is_new;
}

/* Lists those that are news and have this reason. Returns NULL if there are none. */
static const char *list_news(struct results_notes *notes, const struct artifacts *items,
                             const struct withheld *reason, struct buffer *list)
{
    uint64_t listed = 0, more = 0;

    for (size_t i = 0; i < items->count; i++) {
        const struct artifact *item = &items->items[i];
        if (item->withheld != reason || !is_news(notes, item))
            continue;
        bool is_listed = listed < PATHS_IN_A_NOTE;
        if (is_listed)
            buffer_printf(list, "%s%.*s", listed++ ? ", " : "", PATH_SHOWN_BYTES, item->path);
        more += item->count - is_listed;
    }
    if (more > 0)
        buffer_printf(list, " and %" PRIu64 " more", more);
    return listed > 0 ? buffer_text(list) : NULL;
}

static void tell_reason(struct results_notes *notes, const struct artifacts *results,
                        const struct withheld *reason)
{
    AUTO_BUFFER struct buffer text = {0};

    const char *list = list_news(notes, results, reason, &text);
    if (!list)
        return;
    if (reason == artifacts_notice(TREE_IGNORED)) {
        results_notes_add(notes,
                          "Git ignores these, so what you make or change there does not go to the "
                          "user, unless their repository already tracked it: %s. If the user needs "
                          "such a file, export it or copy it elsewhere.",
                          list);
        return;
    }
    results_notes_add(notes,
                      "Withheld from the user: %s. The reason: %s. If that matters, tell the user.",
                      list, reason->explanation);
    say("did not return %s: %s", list, reason->explanation);
}

void results_notes_withheld(struct results_notes *notes, const struct artifacts *results)
{
    const struct withheld *reasons[16];
    size_t count = 0;

    for (size_t i = 0; i < results->count && count < ARRAY_LEN(reasons); i++) {
        size_t at = 0;
        while (at < count && reasons[at] != results->items[i].withheld)
            at++;
        if (at == count)
            reasons[count++] = results->items[i].withheld;
    }
    for (size_t i = 0; i < count; i++)
        tell_reason(notes, results, reasons[i]);
}
