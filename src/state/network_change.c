#include "state/network_change.h"

#include "api/log_tasks.h"
#include "state/record.h"
#include "client/session_link.h"

#define IN_DOUBT "policy_in_doubt"

static int put_in_force(const json_t *record, struct error *err)
{
    AUTO_BUFFER struct buffer order = {0};

    buffer_put_str(&order, record_text(record, "policy"));
    buffer_put_u32(&order, record_flag(record, "public_only"));
    if (!*record_text(record, "live")) /* its next session starts with the record's */
        return 0;
    return session_ask(&api.home, record_text(record, "live"), SESSION_POLICY, &order, NULL, err);
}

int network_change_settle(json_t *record, struct error *err)
{
    if (!record_flag(record, IN_DOUBT))
        return 0;
    int r = put_in_force(record, err);
    if (r < 0)
        return err_wrap(err, r, "undo a change of the network that failed");
    json_object_del(record, IN_DOUBT);
    log_tasks_note(record, "network_changed", err); /* a full log has closed the network anyway */
    return record_store(record, false, err);
}

int network_change_apply(json_t *record, json_t *changed, struct error *err)
{
    struct error ignored; /* it is tried again before the record is next used */

    json_object_set_new(record, IN_DOUBT, json_true());
    int r = record_store(record, false, err);
    if (r < 0)
        return r;
    r = log_tasks_note(changed, "network_changed", err);
    if (r == 0)
        r = put_in_force(changed, err);
    if (r == 0)
        r = record_store(changed, false, err);
    if (r < 0)
        network_change_settle(record, &ignored);
    return r;
}
