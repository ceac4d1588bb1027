host_sources += files(
  'archive.c',
  'catalog.c',
  'config.c',
  's3.c',
  'saved_transfer.c',
  's3_keys.c',
  'store_spawn.c',
)
store_sources = files('store_main.c')
host_programs += {'cloche-store': [store_sources, [cluster_libraries]]}
