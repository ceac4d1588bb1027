/* The part of cli/setting.h that differs when the sandboxes are on the server at $CLOCHE_URL. */
#pragma once

#include "cli/setting.h"

/* In place of choosing a tier and finding a task here: gives the server the options, and takes its
 * word for those. A run then has its place there, and its log. */
int remote_setting_attach(struct setting *setting, struct run_options *options, struct error *err);
