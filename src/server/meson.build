host_sources += files(
  'api_grant.c',
  'api_spawn.c',
  'certificate_requests.c',
  'demand.c',
  'export_spawn.c',
  'key_plan.c',
  'pool.c',
  'server.c',
  'template_requests.c',
)
certify_sources = files('certified_files.c', 'certified_locally.c', 'certify.c')
host_programs += {'cloche-certify': [certify_sources, [openssl]]}
