host_sources += files(
  'denials.c',
  'ending.c',
  'envd_link.c',
  'keeper_spawn.c',
  'limits.c',
  'log_entries.c',
  'sandbox.c',
  'saved.c',
  'server_link.c',
  'session_link.c',
  'spec.c',
)
