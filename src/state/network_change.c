#include "state/network_change.h"

#include "client/session_link.h"
#include "state/keyrings.h"
#include "state/rotation.h"
#include "state/storage.h"
#include "state/telemetry.h"

/* A sandbox that has no keyring gets one here only for its rules. */
static int prepare(struct record *record, struct buffer *keyring, struct error *err)
{
    if (!*record->seed && !record->headers)
        return 0;
    return keyrings_prepare(record, keyring, err);
}

static int put_in_force(const struct record *record, const struct buffer *keyring,
                        struct error *err)
{
    if (!*record->session) /* its next session starts with the record's policy */
        return 0;
    return session_set_network(&this_host.home, record->session, record_policy(record),
                               record->public_only, cursor_over(keyring->data, keyring->len), err);
}

static int put_back(struct record *record, struct error *err)
{
    AUTO_BUFFER struct buffer keyring = {0};

    int r = prepare(record, &keyring, err);
    if (r < 0)
        return r;
    r = put_in_force(record, &keyring, err);
    if (r != -ENOTSUP || record->secrets || record->headers)
        return r;
    record_forget_keyring(record); /* its keeper is of an earlier release, and took none */
    return put_in_force(record, &(struct buffer){0}, err);
}

int network_change_settle(struct record *record, struct error *err)
{
    struct error ignored; /* a full log has closed the network anyway */

    if (!record->is_policy_in_doubt)
        return 0;
    int r = put_back(record, err);
    if (r < 0)
        return err_wrap(err, r, "undo a change of the network that failed");
    record->is_policy_in_doubt = false;
    telemetry_log_change(record, "network_changed", &ignored);
    return storage->put(record, false, err);
}

static int change(struct record *changed, const struct buffer *keyring, struct error *err)
{
    int r = telemetry_log_change(changed, "network_changed", err);
    if (r < 0)
        return r;
    r = put_in_force(changed, keyring, err);
    if (r < 0)
        return r;
    return storage->put(changed, false, err);
}

int network_change_apply(struct record *record, struct record *changed, struct error *err)
{
    AUTO_BUFFER struct buffer keyring = {0};
    struct error ignored; /* it is tried again before the record is next used */

    int r = prepare(changed, &keyring, err);
    if (r < 0)
        return r;
    /* With the seed, an undoing replaces the keyring too. */
    SET_TEXT(record->seed, changed->seed);
    record->created_ms = changed->created_ms;
    record->is_policy_in_doubt = true;
    r = storage->put(record, false, err);
    if (r < 0)
        return r;
    r = change(changed, &keyring, err);
    if (r < 0)
        network_change_settle(record, &ignored);
    rotation_catch_up(r < 0 ? record : changed);
    return r;
}
