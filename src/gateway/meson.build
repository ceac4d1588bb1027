gateway_sources = files(
  'fleet.c',
  'locate.c',
  'main.c',
  'merge.c',
  'nomad.c',
  'question.c',
  'route.c',
  'visit.c',
)
host_programs += {'cloche-gateway': [gateway_sources, [cluster_libraries]]}
