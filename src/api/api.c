#include "api/api.h"

#include "state/ended.h"
#include "state/lifecycle.h"
#include "state/live_runs.h"
#include "state/network_change.h"

struct api api;

const char *client_scope(const struct client *client)
{
    return client->sees_all ? NULL : client->owner;
}

int client_hold_record(const struct client *client, struct hold *hold, struct error *err)
{
    int r = lifecycle_look_up(hold, client->id, err);
    if (r < 0)
        return r;
    bool may_see = client->sees_all || str_equal(hold->record.owner, client->owner);
    if (!record_exists(&hold->record) && live_runs_have(client->id, client_scope(client)))
        return err_set(
            err, -ENOENT,
            "%s is a run, and not a long-lived sandbox; it can only be watched or killed",
            client->id);
    if (!record_exists(&hold->record) || !may_see)
        return ended_refuse(client->id, client_scope(client), -ENOENT, err);
    /* Whatever is wrong with it, it can be killed. */
    if (str_equal(client->link.reader.head.method, "DELETE"))
        return 0;
    r = network_change_settle(&hold->record, err);
    if (r < 0 || record_is_hibernated(&hold->record))
        return r;
    return lifecycle_wake(hold, err);
}

int client_hold(const struct client *client, struct hold *hold, struct error *err)
{
    int r = client_hold_record(client, hold, err);

    if (r < 0)
        return r;
    idleness_begin_use(client->use, hold->record.id);
    return lifecycle_wake(hold, err);
}

int client_find_running(const struct client *client, struct record *record, struct error *err)
{
    AUTO_HOLD(hold);

    int r = client_hold(client, &hold, err);
    if (r < 0)
        return r;
    if (!record_is_running(&hold.record))
        return err_set(err, -EBUSY, RECORD_IS_PAUSED);
    record_replace(record, &hold.record);
    return 0;
}

/* A sandbox's tokens would outlast the session, and the page needs none. */
static void withhold_tokens(json_t *sandbox)
{
    json_object_del(sandbox, "envdAccessToken");
    json_object_del(sandbox, "trafficAccessToken");
}

int client_answer(struct client *client, unsigned status, json_t *body)
{
    if (client->is_at_console) {
        withhold_tokens(body);
        for (size_t i = 0; i < json_array_size(body); i++) /* as a fork is answered */
            withhold_tokens(json_object_get(json_array_get(body, i), "sandbox"));
    }
    http_link_answer(&client->link, status, body, "");
    return 0;
}
