#include "cli/remote_setting.h"

#include "base/text.h"
#include "cli/given_secrets.h"

#include <inttypes.h>

/* What the user has left out is the server's to choose. */
static void put_limits(json_t *order, const struct limits *limits)
{
    if (!(limits->unchosen & 1U << LIMIT_MEMORY))
        json_object_set_new(order, "memory", json_sprintf("%" PRIu64, limits->memory_bytes));
    if (!(limits->unchosen & 1U << LIMIT_CPUS))
        json_object_set_new(order, "cpus", json_real((double)limits->cpu_milli / 1000));
    if (!(limits->unchosen & 1U << LIMIT_DISK))
        json_object_set_new(order, "disk", json_sprintf("%" PRIu64, limits->disk_bytes));
    json_object_set_new(order, "pids", json_integer((json_int_t)limits->pids));
    json_object_set_new(order, "writable", json_boolean(limits->writable));
}

static int put_order(json_t *order, const struct run_options *options, struct error *err)
{
    const struct sandbox_spec *spec = &options->run.sandbox;
    json_t *fields =
        json_pack("{s:b, s:o, s:s, s:b}", "session", options->is_session, "template",
                  json_text(spec->template), "isolation", options->isolation, "cold", spec->cold);

    if (json_object_update_new(order, fields) < 0)
        return err_set(err, -ENOMEM, "out of memory");
    put_limits(order, &spec->limits);
    json_object_update(order, options->policy.json);
    /* A prompt has the server make a task, whose log a receipt signs. */
    if (options->task_id)
        json_object_set_new(order, "task", json_text(options->task_id));
    else if (options->prompt || options->receipt)
        json_object_set_new(order, "prompt", json_text(options->prompt ?: ""));
    return given_secrets_put(order, &options->policy, err);
}

/* The deputy reads the inputs before any sandbox has a log, and lists them in this one. */
static int begin_list_of_inputs(struct run_options *options, struct task *task, struct error *err)
{
    const struct task_order order = {"", options->policy.json, NULL, DEFAULT_OWNER,
                                     .is_passing = true};

    options->run.task = task;
    options->run.sandbox.log = &task->log;
    return task_create(task, NULL, &order, err);
}

int remote_setting_attach(struct run_options *options, struct task *task,
                          struct remote_facts *facts, struct error *err)
{
    json_auto_t *order = json_object();
    struct run *run = &options->run;

    int r = put_order(order, options, err);
    if (r < 0)
        return r;
    r = options->is_session ? begin_list_of_inputs(options, task, err) : 0;
    if (r < 0)
        return r;
    r = remote_attach(order, facts, err);
    if (r < 0)
        return r;
    run->remote = facts;
    options->choice.tier = facts->tier;
    err_record_set(&options->choice.notice, 0, "%s", facts->tier->caveat ?: "");
    if (options->is_session) {
        /* It is parsed only once we are confined, and only to tell the model of it. */
        run->sandbox.policy = buffer_text(&facts->policy);
        run->inputs.listing = facts->has_task ? LISTING_PROJECT : LISTING_FEW;
        return 0;
    }
    task->log = remote_log(facts);
    run->sandbox.log = &task->log;
    run->logs_all = true;
    r = remote_sandbox_begin(run->sandbox.log, "", 0, err);
    if (r == 0 && options->policy.askable.count > 0 && !options->json)
        say("'cloche approvals' shows what waits; afterwards, see 'cloche policy learn %s'",
            run->sandbox.log->sandbox);
    return r;
}
