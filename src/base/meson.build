shared_sources += files(
  'buffer.c',
  'error.c',
  'gitignore.c',
  'io.c',
  'link_table.c',
  'memory_use.c',
  'packet.c',
  'process.c',
  'sparse.c',
  'users.c',
  'walk.c',
)
text_sources = files(
  'encoding.c',
  'json.c',
  'text.c',
  'units.c',
)
host_sources += text_sources
host_sources += files(
  'cache.c',
  'digest.c',
  'mode.c',
  'paths.c',
  'reserve.c',
)
