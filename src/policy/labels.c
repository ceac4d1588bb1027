#include "policy/labels.h"

#define SAID_TRUSTED (LABELS_ALL + 1)

static int add_word(const char *word, size_t len, unsigned *said, struct error *err)
{
    static const char *const words[] = {"untrusted", "private", "trusted"}; /* by bit */

    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        if (strlen(words[i]) == len && memcmp(words[i], word, len) == 0) {
            *said |= 1U << i;
            return 0;
        }
    }
    return err_set(err, -EINVAL, "'%.*s' is not a label; they are trusted, untrusted and private",
                   (int)MIN(len, 40), word);
}

static int conclude(unsigned said, unsigned *ret_labels, struct error *err)
{
    if (said & SAID_TRUSTED && said & LABEL_UNTRUSTED)
        return err_set(err, -EINVAL, "the labels say both trusted and untrusted; keep one");
    *ret_labels = (said & LABEL_PRIVATE) | (said & SAID_TRUSTED ? 0 : LABEL_UNTRUSTED);
    return 0;
}

int labels_parse(const char *text, unsigned *ret_labels, struct error *err)
{
    unsigned said = 0;

    for (; *(text += strspn(text, ", ")); text += strcspn(text, ", ")) {
        int r = add_word(text, strcspn(text, ", "), &said, err);
        if (r < 0)
            return r;
    }
    return conclude(said, ret_labels, err);
}

const char *labels_text(unsigned labels)
{
    static const char *const texts[] = {"trusted", "untrusted", "trusted,private",
                                        "untrusted,private"};

    return texts[labels & LABELS_ALL];
}

int labels_from_json(const json_t *list, unsigned *ret_labels, struct error *err)
{
    unsigned said = 0;

    if (list && !json_is_array(list))
        return err_set(err, -EINVAL, "labels are a list of words");
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *word = json_array_get(list, i);
        int r = add_word(json_string_value(word) ?: "", json_string_length(word), &said, err);
        if (r < 0)
            return r;
    }
    return conclude(said, ret_labels, err);
}

json_t *labels_to_json(unsigned labels)
{
    return json_pack("[s, s*]", labels & LABEL_UNTRUSTED ? "untrusted" : "trusted",
                     labels & LABEL_PRIVATE ? "private" : NULL);
}

unsigned labels_stored(const json_t *list)
{
    unsigned labels = LABELS_ALL;
    struct error ignored;

    labels_from_json(list, &labels, &ignored);
    return list ? labels : 0;
}
