#include "state/network_change.h"

#include "client/session_link.h"
#include "state/storage.h"
#include "state/telemetry.h"

static int put_in_force(const struct record *record, struct error *err)
{
    AUTO_BUFFER struct buffer order = {0};

    if (!*record->session) /* its next session starts with the record's policy */
        return 0;
    buffer_put_str(&order, record_policy(record));
    buffer_put_u32(&order, record->public_only);
    return session_ask(&this_host.home, record->session, SESSION_POLICY, &order, NULL, err);
}

int network_change_settle(struct record *record, struct error *err)
{
    struct error ignored; /* a full log has closed the network anyway */

    if (!record->is_policy_in_doubt)
        return 0;
    int r = put_in_force(record, err);
    if (r < 0)
        return err_wrap(err, r, "undo a change of the network that failed");
    record->is_policy_in_doubt = false;
    telemetry_tell_task(record, "network_changed", &ignored);
    return storage->put(record, false, err);
}

static int change(struct record *changed, struct error *err)
{
    int r = telemetry_tell_task(changed, "network_changed", err);
    if (r < 0)
        return r;
    r = put_in_force(changed, err);
    if (r < 0)
        return r;
    return storage->put(changed, false, err);
}

int network_change_apply(struct record *record, struct record *changed, struct error *err)
{
    struct error ignored; /* it is tried again before the record is next used */

    record->is_policy_in_doubt = true;
    int r = storage->put(record, false, err);
    if (r < 0)
        return r;
    r = change(changed, err);
    if (r < 0)
        network_change_settle(record, &ignored);
    return r;
}
