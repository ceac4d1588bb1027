#include "api/request_log.h"

#include "audit/recorder.h"
#include "audit/task.h"
#include "base/units.h"
#include "state/storage.h"

#define SMALL_ENTRY_BYTES 512

int request_log_open(struct request_log *log, const struct record *record, struct error *err)
{
    log->record = record;
    if (!*record->task)
        return 0;
    int r = task_open_log(&log->task_log, &this_host.home, record->task, record->id, err);
    if (r == -ENOENT)
        return err_set(err, -EPERM, "the sandbox's task %s has been removed", record->task);
    if (r < 0)
        return r;
    return log_refresh(&log->task_log, err);
}

void request_log_done(struct request_log *log)
{
    log_close(&log->task_log);
}

int request_log_add(struct request_log *log, const char *event, unsigned labels, json_t *fields,
                    struct error *err)
{
    if (*log->record->task)
        return log_add(&log->task_log, event, labels, fields, err);
    if (this_host.keeps_logs)
        recorder_add(&this_host.home, log->record->id, event, labels, fields);
    else
        json_decref(fields);
    return 0;
}

int request_log_check_room(const struct request_log *log, struct error *err)
{
    if (log->task_log.chain.size + SMALL_ENTRY_BYTES < LOG_MAX_BYTES)
        return 0;
    return err_set(err, -EFBIG, "the task's log has reached its %s; begin another task",
                   format_size(LOG_MAX_BYTES).text);
}

unsigned request_log_labels(const struct request_log *log)
{
    return log->labels | log->task_log.chain.labels;
}
