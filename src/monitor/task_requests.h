/* A monitor's handlers for tasks, their logs and their receipts. */
#pragma once

#include "monitor/monitor.h"

int on_task_create(struct monitor_call *call, struct error *err);
int on_task_list(struct monitor_call *call, struct error *err);
int on_task_remove(struct monitor_call *call, struct error *err);
int on_log_open(struct monitor_call *call, struct error *err);
int on_log_append(struct monitor_call *call, struct error *err);
int on_document_keep(struct monitor_call *call, struct error *err);
int on_document_open(struct monitor_call *call, struct error *err);
int on_receipt(struct monitor_call *call, struct error *err);
int on_public_key(struct monitor_call *call, struct error *err);
int on_asking_set(struct monitor_call *call, struct error *err);
int on_asking_list(struct monitor_call *call, struct error *err);

typedef int (*task_work_fn)(struct monitor_call *call, struct buffer *answer, struct error *err);

/* For a handler: calls `work` in a confined child, which has only the tasks' folder. */
int monitor_work_among_tasks(struct monitor_call *call, task_work_fn work, struct buffer *answer,
                             struct error *err);
