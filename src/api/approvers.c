#include "api/approvers.h"

#include "api/fields.h"
#include "api/keys.h"
#include "audit/approvals.h"

int approvers_list(struct client *client, struct error *err)
{
    json_auto_t *list = json_array();

    int r = approvals_list(&api.home, keys_scope(client), list, err);
    if (r == 0)
        http_link_answer(&client->link, 200, json_incref(list), "");
    return r;
}

static int decide(struct client *client, bool approves, struct error *err)
{
    static const struct field fields[] = {{"digest", JSON_STRING}, {0}};
    json_t *view = NULL;

    int r = fields_check(client->body, fields, "", err)
                ?: approvals_decide(&api.home,
                                    &(struct ruling){client->id, approves,
                                                     json_get_text(client->body, "digest", NULL),
                                                     keys_scope(client)},
                                    &view, err);
    if (r == 0)
        http_link_answer(&client->link, 200, view, "");
    return r;
}

int approvers_approve(struct client *client, struct error *err)
{
    return decide(client, true, err);
}

int approvers_deny(struct client *client, struct error *err)
{
    return decide(client, false, err);
}
