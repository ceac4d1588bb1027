host_sources += files(
  'api_spawn.c',
  'pool.c',
  'server.c',
)
