host_sources += files(
  'approvals_pending.c',
  'calls.c',
  'disk_guard.c',
  'lane_watch.c',
  'last_words.c',
  'machine.c',
  'machine_folders.c',
  'machine_save.c',
  'memory_guard.c',
  'network.c',
  'network_plan.c',
  'proxy_jail.c',
  'relay.c',
  'relay_calls.c',
  'relay_crossings.c',
  'relay_jail.c',
  'relay_link.c',
  'relay_requests.c',
  'session.c',
  'start.c',
)
keeper_sources = files('main.c')
host_programs += {'cloche-keeper': [keeper_sources, []]}
