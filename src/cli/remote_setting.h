/* The part of cli/setting.h that differs when the sandboxes are on the server at $CLOCHE_URL. */
#pragma once

#include "cli/run_options.h"
#include "client/remote_sandbox.h"

/* In place of choosing a tier and finding a task here: gives the server the options, and takes its
 * word for those. A run then has its place there, and its log. The options point to `task` and
 * `facts` from then on. */
int remote_setting_attach(struct run_options *options, struct task *task,
                          struct remote_facts *facts, struct error *err);
