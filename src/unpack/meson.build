unpack_sources = files(
  'fit.c',
  'main.c',
  'place.c',
  'streams.c',
  'tar.c',
)
host_programs += {'cloche-unpack': [unpack_sources, [libarchive]]}
