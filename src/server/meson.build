host_sources += files(
  'api_grant.c',
  'api_spawn.c',
  'key_plan.c',
  'pool.c',
  'server.c',
  'template_requests.c',
)
