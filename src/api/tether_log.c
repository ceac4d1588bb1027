#include "api/tether_log.h"

#include "audit/budget.h"
#include "audit/recorder.h"
#include "client/command_entries.h"
#include "client/log_entries.h"
#include "state/ended_logs.h"

#include <inttypes.h>

#define NAME_MAX_BYTES 64
#define OPEN_COMMANDS_MAX 64
#define RECEIPT_PART_BYTES (512 * KIB)

static struct log *task_log(struct tether_sandbox *box)
{
    return *box->attached.record.task ? &box->attached.task.log : NULL;
}

/* This comes before the sandbox is opened, so it says what that is about to run on. */
static int admit_to_task(struct tether *tether, struct attached *attached, struct error *err)
{
    const struct record *record = &attached->record;
    const struct sandbox planned = {.image = record->image, .limits = record->limits};
    json_t *fields = log_entry_sandbox(&attached->spec, &planned);

    json_object_update(fields, attached->about);
    json_object_set_new(fields, "kind", json_string(tether->is_session ? "mcp" : "run"));
    json_object_set_new(fields, "owner", json_string(record->owner));
    if (*tether->first_id)
        json_object_set_new(fields, "inputs_of", json_string(tether->first_id));
    int r = budget_admit_sandbox(&attached->task, attached->spec.labels, fields, err);
    if (r == 0 && !*tether->first_id)
        SET_TEXT(tether->first_id, record->id);
    return r;
}

int tether_log_begin(struct tether *tether, struct tether_sandbox *box, const char *name,
                     struct error *err)
{
    struct attached *attached = &box->attached;

    if (strlen(name) > NAME_MAX_BYTES)
        return err_set(err, -EINVAL, "a sandbox's name has at most %d bytes", NAME_MAX_BYTES);
    attached->about = json_pack("{s:b, s:o*}", "remote", true, "name",
                                tether->is_session ? json_text(name) : NULL);
    int r = attached_begin_log(attached, NULL, false, err);
    if (r < 0 || !task_log(box))
        return r;
    return admit_to_task(tether, attached, err);
}

/* This and the next two release `fields`. */
static int add(struct tether_sandbox *box, const char *event, unsigned labels, json_t *fields,
               struct error *err)
{
    if (task_log(box))
        return log_add(task_log(box), event, labels, fields, err);
    recorder_add(&this_host.home, box->attached.record.id, event, labels, fields);
    return 0;
}

static int add_command(struct tether_sandbox *box, const char *number, unsigned labels,
                       json_t *fields, struct error *err)
{
    struct log *log = task_log(box);
    json_t *mark;

    if (log) {
        int r = log_add(log, "command", labels, fields, err);
        if (r < 0)
            return r;
        mark = json_integer((json_int_t)log->chain.entries - 1);
    } else {
        mark = recorder_add_command(&this_host.home, box->attached.record.id, labels, fields);
    }
    if (json_object_size(box->commands) == OPEN_COMMANDS_MAX)
        json_object_del(box->commands, json_object_iter_key(json_object_iter(box->commands)));
    json_object_set_new(box->commands, number, mark);
    return 0;
}

static int add_result(struct tether_sandbox *box, const char *number, unsigned labels,
                      json_t *fields, struct error *err)
{
    json_auto_t *mark = json_incref(json_object_get(box->commands, number));
    json_auto_t *owned = fields;

    if (!mark)
        return 0;
    json_object_del(box->commands, number);
    if (!task_log(box)) {
        recorder_add_result(&this_host.home, box->attached.record.id, json_incref(mark),
                            json_incref(owned));
        return 0;
    }
    json_object_set(owned, "command", mark);
    return log_add(task_log(box), "result", labels, json_incref(owned), err);
}

void tether_log_created(struct tether_sandbox *box)
{
    struct error ignored; /* a task's next entry meets the same fault */

    if (!task_log(box))
        add(box, "lifecycle", 0, json_pack("{s:s}", "change", "created"), &ignored);
}

void tether_log_end(struct tether_sandbox *box, json_t *fields)
{
    const char *id = box->attached.record.id;
    json_auto_t *open = json_copy(box->commands);
    struct error ignored; /* it has ended all the same */
    const char *number;
    json_t *unused;

    json_object_foreach (open, number, unused)
        add_result(box, number, 0, command_result_without_status("end"), &ignored);
    if (task_log(box)) {
        add(box, "lifecycle", 0, fields, &ignored);
        return;
    }
    recorder_end(&this_host.home, id, fields);
    ended_logs_note(id);
}

int tether_log_add_labels(struct tether_sandbox *box, unsigned *labels, struct error *err)
{
    struct log *log = task_log(box);

    int r = log ? log_refresh(log, err) : 0;
    if (r < 0)
        return r;
    *labels |= log ? log->chain.labels : 0;
    return 0;
}

/* Returns what may go into the log, or NULL. No client can speak for the server, the keeper or an
 * approver, or for another sandbox. */
static json_t *vet(const char *event, const char *text)
{
    static const char *const events[] = {"command", "result",  "input", "artifact",
                                         "patch",   "failure", NULL};
    static const char *const changes[] = {"snapshotted", "rolled_back", NULL};
    static const char *const reserved[] = {"event",   "seq",   "time",  "task",
                                           "sandbox", "owner", "holds", "previous",
                                           "count",   "first", "last",  "cause"};
    json_auto_t *fields = json_is_shallow(text)
                              ? json_loads(text, JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL)
                              : NULL;
    const char *change = json_get_text(fields, "change", "");

    if (str_equal(event, "lifecycle") && str_is_among(change, changes))
        return json_pack("{s:s, s:s*, s:b}", "change", change, "snapshot",
                         json_get_text(fields, "snapshot", NULL), "reported", true);
    if (!str_is_among(event, events) || !json_is_object(fields))
        return NULL;
    for (size_t i = 0; i < ARRAY_LEN(reserved); i++)
        json_object_del(fields, reserved[i]);
    json_object_set(fields, "reported", json_true());
    return json_incref(fields);
}

static int add_reported(struct tether_sandbox *box, uint64_t number, const char *event,
                        unsigned labels, json_t *fields, struct error *err)
{
    bool is_result = str_equal(event, "result");
    char key[24];

    snprintf(key, sizeof(key), "%" PRIu64,
             is_result ? (uint64_t)json_get_int(fields, "command") : number);
    if (is_result)
        return add_result(box, key, labels, fields, err);
    if (str_equal(event, "command"))
        return add_command(box, key, labels, fields, err);
    return add(box, event, labels, fields, err);
}

int tether_on_entry(struct monitor_call *call, struct error *err)
{
    const char *id = cursor_str(call->body);
    uint64_t number = cursor_u64(call->body);
    const char *event = cursor_str(call->body);
    unsigned labels = cursor_u32(call->body) & LABELS_ALL;
    json_auto_t *fields = vet(event, cursor_str(call->body));

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (!fields)
        return err_set(err, -EPERM, "the server does not add that to a log");
    TETHER_LOCKED(tether_of(call));
    struct tether_sandbox *box = tether_find(locked_tether, id);
    if (!box || box->has_ended)
        return err_set(err, -ESRCH, TETHER_HAS_ENDED);
    /* Most entries get no answer, so the next command and the receipt fail in their place. */
    if (!*locked_tether->log_failure.text)
        add_reported(box, number, event, labels, json_incref(fields), &locked_tether->log_failure);
    *err = locked_tether->log_failure;
    return *err->text ? -EIO : 0;
}

/* Only the thread that takes the requests in order uses `receipt` and `log_failure`. */
int tether_on_receipt(struct monitor_call *call, struct error *err)
{
    struct tether *tether = tether_of(call);
    const char *task = json_get_text(tether->order, "task", NULL);
    struct cursor *rest = &tether->receipt.body;
    bool is_first = cursor_u32(call->body) != 0;

    int r = monitor_check_end(call, err);
    if (r < 0)
        return r;
    if (!task)
        return err_set(err, -EINVAL, "no receipt was ordered");
    if (*tether->log_failure.text)
        return err_set(err, -EIO, "%s", tether->log_failure.text);
    r = is_first ? monitor_ask_about(MONITOR_RECEIPT, task, &tether->receipt, err) : 0;
    if (r < 0)
        return r;
    size_t len = MIN(cursor_left(rest), RECEIPT_PART_BYTES);
    buffer_put(&call->answer, cursor_take(rest, len), len);
    return 0;
}
