host_sources += files(
  'denials.c',
  'ending.c',
  'keeper_spawn.c',
  'limits.c',
  'sandbox.c',
  'saved.c',
  'server_link.c',
  'session_link.c',
  'spec.c',
  'steward_link.c',
  'trail.c',
)
