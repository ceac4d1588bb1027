host_sources += files(
  'approvals_pending.c',
  'calls.c',
  'disk_guard.c',
  'machine.c',
  'machine_save.c',
  'memory_guard.c',
  'network.c',
  'network_plan.c',
  'proxy_jail.c',
  'session.c',
  'start.c',
)
keeper_sources = files('main.c')
host_programs += {'cloche-keeper': [keeper_sources, []]}
