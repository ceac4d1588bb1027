host_sources += files(
  'bundle.c',
  'catalog.c',
  'config.c',
  'luggage.c',
  's3.c',
  'store_keys.c',
  'store_spawn.c',
)
store_sources = files('store_main.c')
host_programs += {'cloche-store': [store_sources, [cluster_libraries]]}
