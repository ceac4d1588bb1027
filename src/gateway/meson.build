gateway_sources = files(
  'client.c',
  'events.c',
  'fleet.c',
  'locate.c',
  'main.c',
  'merge.c',
  'node_request.c',
  'nomad.c',
  'route.c',
)
host_programs += {'cloche-gateway': [gateway_sources, [openssl, libcurl]]}
