#include "egress/secrets_link.h"

#include "base/clock.h"
#include "egress/header_rule.h"
#include "egress/proxy_protocol.h"

struct kept_answer {
    struct kept_answer *next;
    enum keyring_kind kind;
    size_t index;
    struct buffer bytes;
    uint32_t generation; /* of the keyring, when it was asked for */
    int64_t until_ms;
    char reference[];
};

static int take_secret(struct linked_secret *linked, const char *seed, struct cursor *layout,
                       struct error *err)
{
    struct secret *secret = &linked->secret;

    secret->name = cursor_str(layout);
    const char *host = cursor_str(layout);
    secret->signs = cursor_u32(layout) != 0;
    secret->lifetime_ms = cursor_u64(layout);
    linked->placeholder = placeholder_of(seed, secret->name);
    return secret_set_host(secret, host, err);
}

static int take_header(struct linked_header *header, struct cursor *layout, struct error *err)
{
    const char *host = cursor_str(layout);
    struct secret_reference reference;

    header->name = cursor_str(layout);
    header->value = cursor_str(layout);
    header->has_credential = header_rule_literal_credential(header->name, header->value) != NULL;
    for (const char *rest = header->value; header_rule_find_reference(rest, &reference);
         rest = reference.end) {
        header->has_credential = true;
        header->is_conditional |= reference.is_randomized;
    }
    return header_rule_parse_host(&header->where, host, err);
}

int secrets_link_open(struct secrets_link *link, int fd, const struct shared_counts *counts,
                      struct error *err)
{
    struct cursor *layout = &link->layout.body;
    int r = 0;

    *link = (struct secrets_link){fd, .counts = counts, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (packet_receive(fd, &link->layout) < 0 || link->layout.type != SECRETS_LAYOUT)
        return err_set(err, -EPIPE, "cloche-secrets has stopped");
    const char *seed = cursor_str(layout);
    link->created_ms = (int64_t)cursor_u64(layout);

    link->secret_count = cursor_u32(layout);
    link->secrets = calloc(1 + link->secret_count, sizeof(*link->secrets));
    for (size_t i = 0; r == 0 && link->secrets && i < link->secret_count; i++)
        r = take_secret(&link->secrets[i], seed, layout, err);
    if (r < 0)
        return r;
    link->header_count = cursor_u32(layout);
    link->headers = calloc(1 + link->header_count, sizeof(*link->headers));
    for (size_t i = 0; r == 0 && link->headers && i < link->header_count; i++)
        r = take_header(&link->headers[i], layout, err);
    if (r < 0)
        return r;
    if (!link->secrets || !link->headers || !cursor_finished(layout) ||
        link->secret_count > POLICY_MAX_SECRETS || link->header_count > KEYRING_MAX_HEADERS)
        return err_set(err, -EPROTO, "the list of secrets is malformed");
    return 0;
}

/* The list is bounded, since references come from the rules and never from a request. */
static struct kept_answer *find_answer(struct secrets_link *link, enum keyring_kind kind,
                                       size_t index, const char *reference)
{
    struct kept_answer *kept = link->answers;

    for (; kept; kept = kept->next) {
        if (kept->kind == kind && kept->index == index && str_equal(kept->reference, reference))
            return kept;
    }
    kept = calloc(1, sizeof(*kept) + strlen(reference) + 1);
    if (!kept)
        return NULL;
    *kept = (struct kept_answer){link->answers, kind, .index = index};
    memcpy(kept->reference, reference, strlen(reference) + 1);
    link->answers = kept;
    return kept;
}

/* The keeper counts a new keyring after cloche-secrets has it, and before it says so to anyone. So
 * an answer that was asked for under the present count is never one that has been replaced. */
static bool refresh(const struct secrets_link *link, struct kept_answer *kept)
{
    uint32_t generation = link->counts->keyring_generation;
    AUTO_PACKET struct packet answer = {0};
    AUTO_BUFFER struct buffer question = {0};

    if (kept->generation == generation && clock_date_ms() < kept->until_ms)
        return true;
    kept->until_ms = 0;
    buffer_done(&kept->bytes);
    buffer_put_u32(&question, kept->kind);
    buffer_put_u32(&question, (uint32_t)kept->index);
    buffer_put_str(&question, kept->reference);
    if (packet_send(link->fd, SECRETS_ASK, &question, NULL, 0) < 0 ||
        packet_receive(link->fd, &answer) < 0 || answer.type != SECRETS_VALUE)
        return false;

    int64_t until_ms = (int64_t)cursor_u64(&answer.body);
    size_t len = cursor_left(&answer.body);
    buffer_put(&kept->bytes, cursor_take(&answer.body, len), len);
    kept->generation = generation;
    kept->until_ms = kept->bytes.failed ? 0 : until_ms;
    return true;
}

struct secret_value secrets_link_get(struct secrets_link *link, enum keyring_kind kind,
                                     size_t index, const char *reference)
{
    struct secret_value value = {0};

    pthread_mutex_lock(&link->lock);
    struct kept_answer *kept = find_answer(link, kind, index, reference);
    if (kept && refresh(link, kept))
        buffer_put(&value.bytes, kept->bytes.data, kept->bytes.len);
    pthread_mutex_unlock(&link->lock);

    struct cursor *answer = &value.masked;
    *answer = cursor_over(value.bytes.data, value.bytes.len);
    const char *failure = cursor_str(answer);
    value.keys.secret = cursor_str(answer);
    value.keys.id = cursor_str(answer);
    value.keys.token = cursor_str(answer);
    if (answer->failed)
        value.failure = "cloche-secrets has stopped";
    else if (*failure)
        value.failure = failure;
    return value;
}

void secret_value_done(struct secret_value *value)
{
    buffer_done(&value->bytes);
}

bool secret_value_hide(const struct secret_value *value, struct mask *mask)
{
    for (struct cursor masked = value->masked; !masked.failed && cursor_left(&masked) > 0;) {
        if (!mask_add(mask, cursor_str(&masked)))
            return false;
    }
    return true;
}
