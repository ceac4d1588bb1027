gateway_sources = files(
  'client.c',
  'fleet.c',
  'locate.c',
  'main.c',
  'merge.c',
  'merge_events.c',
  'node_request.c',
  'nomad.c',
  'route.c',
)
host_programs += {'cloche-gateway': [gateway_sources, [openssl, libcurl]]}
