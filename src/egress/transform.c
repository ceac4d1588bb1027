#include "egress/transform.h"

#include "egress/header_rule.h"

#include <strings.h>

#define BEARER "Bearer "

#define EACH_REFERENCE(reference, text)                       \
    for (struct secret_reference reference = {.end = (text)}; \
         header_rule_find_reference((reference).end, &(reference));)

/* 0 if it does not match. Of two rules that do, the one with the longer name is the closer. */
static size_t closeness(const struct rule *where, const struct target *target)
{
    if (!rule_matches_host(where, &target->host) ||
        (where->port_count > 0 && !rule_matches_port(where, target->port)))
        return 0;
    return 2 * strlen(where->host.name) + (where->port_count > 0);
}

void transform_find(struct transform *transform, const struct secrets_link *link,
                    const struct target *target)
{
    size_t best = 0;

    transform->count = 0;
    transform->has_credential = transform->names_port = false;
    for (size_t i = 0; i < link->header_count; i++)
        best = MAX(best, closeness(&link->headers[i].where, target));
    for (size_t i = 0; best > 0 && i < link->header_count; i++) {
        const struct linked_header *header = &link->headers[i];
        if (!*header->name || closeness(&header->where, target) != best)
            continue;
        transform->indexes[transform->count++] = (uint16_t)i;
        transform->has_credential |= header->has_credential;
        transform->names_port = target->port == 443 || header->where.port_count > 0;
    }
}

static bool is_sent_as_written(const struct linked_header *header, const struct http_head *request)
{
    const char *value = header->value + strspn(header->value, " \t");
    const char *sent = http_get(request, header->name) ?: "";
    size_t len = strlen(sent);

    return http_count(request, header->name) == 1 && strncmp(value, sent, len) == 0 &&
           !value[len + strspn(value + len, " \t")];
}

/* APIs take a key in either of these, and SDKs have moved from one to the other. So a rule that
 * sets one also does away with a dummy key in the other. */
static void remove_twin(const char *name, struct http_head *request)
{
    const char *login = http_get(request, "Authorization") ?: "";
    const char *key = http_get(request, "X-Api-Key") ?: "";

    if (strcasecmp(name, "Authorization") == 0 && !strstr(key, PLACEHOLDER_PREFIX))
        http_remove(request, "X-Api-Key");
    else if (strcasecmp(name, "X-Api-Key") == 0 && !strstr(login, PLACEHOLDER_PREFIX) &&
             strncasecmp(login, BEARER, strlen(BEARER)) == 0)
        http_remove(request, "Authorization");
}

void transform_remove(struct transform *transform, const struct secrets_link *link,
                      struct http_head *request)
{
    for (size_t i = 0; i < transform->count; i++) {
        const struct linked_header *header = &link->headers[transform->indexes[i]];
        transform->is_due[i] = !header->is_conditional || is_sent_as_written(header, request);
    }
    for (size_t i = 0; i < transform->count; i++) {
        const char *name = link->headers[transform->indexes[i]].name;
        http_remove(request, name);
        if (transform->is_due[i])
            remove_twin(name, request);
    }
}

static struct decision resolve(struct secrets_link *link, const char *text, struct buffer *out)
{
    EACH_REFERENCE(reference, text)
    {
        AUTO(secret_value_done)
        struct secret_value value = secrets_link_get(link, KEYRING_VALUE, 0, reference.name);

        if (value.failure)
            return deny("a rule needs the secret %.100s: %s",
                        reference.is_randomized ? "of a randomized placeholder" : reference.name,
                        value.failure);
        if (out->len <= HTTP_MAX_HEAD_BYTES)
            buffer_printf(out, "%.*s%s", (int)(reference.start - text), text, value.keys.secret);
        text = reference.end;
    }
    buffer_printf(out, "%s", text);
    return (struct decision){.allowed = true};
}

struct decision transform_add(const struct transform *transform, struct secrets_link *link,
                              struct http_head *request)
{
    size_t total = 0;

    for (size_t i = 0; i < transform->count; i++) {
        const struct linked_header *header = &link->headers[transform->indexes[i]];
        AUTO_BUFFER struct buffer text = {0};

        if (!transform->is_due[i])
            continue;
        struct decision decision = resolve(link, header->value, &text);
        if (!decision.allowed)
            return decision;
        total += text.len;
        if (total > HTTP_MAX_HEAD_BYTES || !buffer_text(&text) ||
            !http_set(request, header->name, (char *)text.data))
            return deny("the request is too large for its rules' headers to be put in");
    }
    return (struct decision){.allowed = true};
}

static bool hide(struct secrets_link *link, enum keyring_kind kind, size_t index,
                 const char *reference, struct mask *mask)
{
    AUTO(secret_value_done)
    struct secret_value value = secrets_link_get(link, kind, index, reference);

    return !value.masked.failed && secret_value_hide(&value, mask);
}

bool transform_hide(const struct transform *transform, struct secrets_link *link, struct mask *mask)
{
    for (size_t i = 0; i < transform->count; i++) {
        const struct linked_header *header = &link->headers[transform->indexes[i]];

        if (header->has_credential && !hide(link, KEYRING_HEADER, transform->indexes[i], "", mask))
            return false;
        EACH_REFERENCE(reference, header->value)
        {
            if (!hide(link, KEYRING_VALUE, 0, reference.name, mask))
                return false;
        }
    }
    return true;
}
