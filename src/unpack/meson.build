unpack_sources = files(
  'main.c',
  'place.c',
  'prepare_image.c',
  'streams.c',
  'tar.c',
)
host_programs += {'cloche-unpack': [unpack_sources, [libarchive]]}
