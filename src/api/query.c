#include "api/query.h"

#include <strings.h>

char *query_text(const struct client *client, const char *name)
{
    return http_query(client->link.reader.head.text, name);
}

int query_number(const struct client *client, const char *name, uint64_t *value, struct error *err)
{
    AUTO_FREE char *text = query_text(client, name);

    if (!text)
        return 0;
    if (!*text || text[strspn(text, "0123456789")])
        return err_set(err, -EINVAL, "%s must be a whole number from 0 up", name);
    *value = (uint64_t)strtoll(text, NULL, 10);
    return 0;
}

int query_choice(const struct client *client, const char *name, const char *choices,
                 unsigned *value, struct error *err)
{
    AUTO_FREE char *text = query_text(client, name);
    const char *choice = choices;

    if (!text)
        return 0;
    for (unsigned place = 0; *choice; place++) {
        size_t len = strcspn(choice, "|");
        if (strlen(text) == len && strncasecmp(text, choice, len) == 0) {
            *value = place;
            return 0;
        }
        choice += len + (choice[len] == '|');
    }
    return err_set(err, -EINVAL, "%s must be one of %s", name, choices);
}

int query_flag(const struct client *client, const char *name, bool *value, struct error *err)
{
    unsigned place = *value;

    int r = query_choice(client, name, "false|true", &place, err);
    *value = place != 0;
    return r;
}
