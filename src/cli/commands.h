/* Each command returns its exit status, or a negative errno for EXIT_OWN_ERROR. */
#pragma once

#include "cli/args.h"

#define EXIT_RESULTS_LOST 123 /* the command succeeded, but not all that it made came back */
#define EXIT_OWN_ERROR 125

int command_run(struct args *args, struct error *err);
int command_serve(struct args *args, struct error *err);
int command_status(struct args *args, struct error *err);
int command_create(struct args *args, struct error *err);
int command_exec(struct args *args, struct error *err);
int command_shell(struct args *args, struct error *err);
int command_cp(struct args *args, struct error *err);
int command_ls(struct args *args, struct error *err);
int command_pause(struct args *args, struct error *err);
int command_resume(struct args *args, struct error *err);
int command_snapshot(struct args *args, struct error *err);
int command_fork(struct args *args, struct error *err);
int command_rollback(struct args *args, struct error *err);
int command_rm(struct args *args, struct error *err);
int command_console(struct args *args, struct error *err);
int command_env(struct args *args, struct error *err);
int command_key(struct args *args, struct error *err);
int command_secret(struct args *args, struct error *err);
int command_mcp(struct args *args, struct error *err);
int command_task(struct args *args, struct error *err);
int command_approvals(struct args *args, struct error *err);
int command_approve(struct args *args, struct error *err);
int command_deny(struct args *args, struct error *err);
int command_log(struct args *args, struct error *err);
int command_events(struct args *args, struct error *err);
int command_receipt(struct args *args, struct error *err);
int command_verify(struct args *args, struct error *err);
int command_replay(struct args *args, struct error *err);
int command_template(struct args *args, struct error *err);
int command_gc(struct args *args, struct error *err);
int command_gateway(struct args *args, struct error *err);
int command_policy(struct args *args, struct error *err);
int command_policy_learn(struct args *args, struct error *err);
int command_doctor(struct args *args, struct error *err);
