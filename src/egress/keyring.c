#include "egress/keyring.h"

#include "base/clock.h"
#include "base/io.h"
#include "policy/policy.h"

#define VERSION 1

void keyring_begin(struct buffer *keyring, const char *seed, int64_t created_ms, const char *owner)
{
    buffer_put_u32(keyring, VERSION);
    buffer_put_str(keyring, seed);
    buffer_put_u64(keyring, (uint64_t)created_ms);
    buffer_put_str(keyring, owner);
}

int keyring_draw(struct buffer *keyring, struct error *err)
{
    char seed[KEYRING_SEED_DIGITS + 1];

    if (random_hex(seed, sizeof(seed)) < 0)
        return err_sys(err, "draw the placeholders");
    keyring_begin(keyring, seed, clock_date_ms(), "");
    return keyring->failed ? err_set(err, -ENOMEM, "out of memory") : 0;
}

static void add(struct buffer *keyring, struct keyring_entry entry)
{
    buffer_put_u32(keyring, entry.kind);
    buffer_put_str(keyring, entry.name);
    buffer_put_str(keyring, entry.seal);
    buffer_put_str(keyring, entry.detail);
}

void keyring_add_secret(struct buffer *keyring, const char *seal)
{
    add(keyring, (struct keyring_entry){KEYRING_SECRET, "", seal, ""});
}

void keyring_add_value(struct buffer *keyring, const char *reference, const char *seal)
{
    add(keyring, (struct keyring_entry){KEYRING_VALUE, reference, seal, ""});
}

void keyring_add_header(struct buffer *keyring, const char *host, const char *name,
                        const char *seal)
{
    add(keyring, (struct keyring_entry){KEYRING_HEADER, name, seal, host});
}

struct keyring_head keyring_take_head(struct cursor *keyring)
{
    uint32_t version = cursor_u32(keyring);
    struct keyring_head head = {.seed = cursor_str(keyring)};

    head.created_ms = (int64_t)cursor_u64(keyring);
    head.owner = cursor_str(keyring);
    keyring->failed |= version != VERSION || strlen(head.seed) != KEYRING_SEED_DIGITS;
    return head;
}

bool keyring_take_entry(struct cursor *keyring, struct keyring_entry *ret_entry)
{
    if (cursor_left(keyring) == 0)
        return false;
    uint32_t kind = cursor_u32(keyring);
    ret_entry->name = cursor_str(keyring);
    ret_entry->seal = cursor_str(keyring);
    ret_entry->detail = cursor_str(keyring);
    keyring->failed |= kind >= KEYRING_KIND_COUNT;
    if (!keyring->failed)
        ret_entry->kind = (enum keyring_kind)kind;
    return !keyring->failed;
}

int keyring_check(struct cursor keyring, struct error *err)
{
    static const struct {
        unsigned most;
        const char *what;
    } limits[KEYRING_KIND_COUNT] = {
        [KEYRING_SECRET] = {POLICY_MAX_SECRETS, "secrets"},
        [KEYRING_VALUE] = {KEYRING_MAX_VALUES, "stored secrets"},
        [KEYRING_HEADER] = {KEYRING_MAX_HEADERS, "headers in its rules"},
    };
    unsigned counts[KEYRING_KIND_COUNT] = {0};
    struct keyring_entry entry;

    if (keyring.len == 0)
        return 0;
    if (keyring.len > KEYRING_MAX_BYTES)
        return err_set(err, -E2BIG,
                       "a sandbox's secrets and headers may take %d KiB once they are encrypted; "
                       "give it fewer",
                       (int)(KEYRING_MAX_BYTES / KIB));
    keyring_take_head(&keyring);
    while (keyring_take_entry(&keyring, &entry)) {
        if (++counts[entry.kind] > limits[entry.kind].most)
            return err_set(err, -E2BIG, "a sandbox has at most %u %s", limits[entry.kind].most,
                           limits[entry.kind].what);
    }
    return keyring.failed ? err_set(err, -EINVAL, "the keyring is malformed") : 0;
}

void keyring_put(struct buffer *message, struct cursor keyring)
{
    buffer_put_u32(message, (uint32_t)keyring.len);
    buffer_put(message, keyring.data, keyring.len);
}

struct cursor keyring_take(struct cursor *message)
{
    uint32_t len = cursor_u32(message);
    const uint8_t *data = cursor_take(message, len);

    return cursor_over(data, message->failed ? 0 : len);
}
