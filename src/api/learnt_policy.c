#include "api/learnt_policy.h"

#include "policy/learn.h"
#include "state/sandbox_logs.h"

static int answer(struct client *client, struct log *log, struct error *err)
{
    AUTO_BUFFER struct buffer lines = {0};
    json_t *result = NULL;
    AUTO_LEARNER(learner);

    int r = log_text(log, &lines, err);
    if (r < 0)
        return r;
    r = learner_read_lines(&learner, &lines, client->id, err);
    if (r < 0)
        return r;
    r = learner_propose(&learner, &result, err);
    if (r < 0)
        return r;
    return client_answer(client, 200, result);
}

int learnt_policy_of_task(struct client *client, struct error *err)
{
    AUTO_TASK(task);

    int r = task_open(&task, &this_host.home, client->id, client_scope(client), err);
    if (r < 0)
        return r;
    return answer(client, &task.log, err);
}

int learnt_policy_of_sandbox(struct client *client, struct error *err)
{
    AUTO_LOG(log);

    int r = sandbox_logs_find(client->id, client_scope(client), &log, NULL, err);
    if (r < 0)
        return r;
    return answer(client, &log, err);
}
