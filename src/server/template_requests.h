/* The handlers of the API's monitor for templates, builds and a cluster's store. Their grant's
 * context is a struct api_bounds. */
#pragma once

#include "monitor/monitor.h"

int on_template_list(struct monitor_call *call, struct error *err);
int on_template_find(struct monitor_call *call, struct error *err);
int on_template_date(struct monitor_call *call, struct error *err);
int on_template_image(struct monitor_call *call, struct error *err);
int on_template_read(struct monitor_call *call, struct error *err);
int on_template_load(struct monitor_call *call, struct error *err);
int on_template_tag(struct monitor_call *call, struct error *err);
int on_template_untag(struct monitor_call *call, struct error *err);
int on_template_remove(struct monitor_call *call, struct error *err);
int on_upload_create(struct monitor_call *call, struct error *err);
int on_upload_keep(struct monitor_call *call, struct error *err);
int on_upload_exists(struct monitor_call *call, struct error *err);
int on_upload_remove(struct monitor_call *call, struct error *err);
int on_build(struct monitor_call *call, struct error *err);
int on_store_pull(struct monitor_call *call, struct error *err);
int on_store_send(struct monitor_call *call, struct error *err);
int on_store_fetch(struct monitor_call *call, struct error *err);
