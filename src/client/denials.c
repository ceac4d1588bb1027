#include "client/denials.h"

#include "base/text.h"

#include <ctype.h>

void denials_done(struct denials *denials)
{
    free(denials->items);
    *denials = (struct denials){0};
}

static void copy_inert(char *to, size_t size, const char *from)
{
    for (size_t i = 0; i + 1 < size && from[i]; i++)
        to[i] = isprint((uint8_t)from[i]) ? from[i] : '?';
}

void denials_add(struct denials *denials, const char *target, const char *reason, const char *flag)
{
    struct denial denial;

    memset(&denial, 0, sizeof(denial));
    copy_inert(denial.target.text, sizeof(denial.target.text), target);
    copy_inert(denial.decision.reason, sizeof(denial.decision.reason), reason);
    copy_inert(denial.decision.flag, sizeof(denial.decision.flag), flag);
    for (const struct denial *known = denials->items;
         known && known < denials->items + denials->count; known++) {
        if (str_equal(known->target.text, denial.target.text) &&
            str_equal(known->decision.reason, denial.decision.reason))
            return;
    }
    if (!denials->items)
        denials->items = malloc(DENIALS_MAX * sizeof(denial));
    if (denials->items && denials->count < DENIALS_MAX)
        denials->items[denials->count++] = denial;
    else
        denials->dropped++;
}

void denials_put(struct buffer *buf, const struct denials *denials)
{
    buffer_put_u64(buf, denials->dropped);
    buffer_put_u32(buf, (uint32_t)denials->count);
    for (size_t i = 0; i < denials->count; i++) {
        buffer_put_str(buf, denials->items[i].target.text);
        buffer_put_str(buf, denials->items[i].decision.reason);
        buffer_put_str(buf, denials->items[i].decision.flag);
    }
}

void denials_take(struct cursor *cur, struct denials *denials)
{
    denials->dropped = cursor_u64(cur);
    for (uint32_t count = cursor_u32(cur); count > 0 && !cur->failed; count--) {
        const char *target = cursor_str(cur), *reason = cursor_str(cur), *flag = cursor_str(cur);
        denials_add(denials, target, reason, flag);
    }
}

json_t *denials_to_json(const struct denials *denials)
{
    json_auto_t *list = json_array();

    for (size_t i = 0; i < denials->count; i++) {
        const struct denial *item = &denials->items[i];
        if (json_array_append_new(list,
                                  json_pack("{s:s, s:s, s:s?}", "target", item->target.text,
                                            "reason", item->decision.reason, "flag",
                                            *item->decision.flag ? item->decision.flag : NULL)) < 0)
            return NULL;
    }
    return json_incref(list);
}

void denials_say(const struct denial *denial)
{
    const struct decision *decision = &denial->decision;

    say("denied %s: %s%s%s", denial->target.text, decision->reason,
        *decision->flag ? "; to allow it: " : "", decision->flag);
}
