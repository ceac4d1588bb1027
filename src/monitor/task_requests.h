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
