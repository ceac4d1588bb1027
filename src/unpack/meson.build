unpack_sources = files(
  'main.c',
  'place.c',
  'prepare_image.c',
  'restore.c',
  'streams.c',
  'tar.c',
)
host_programs += {'cloche-unpack': [unpack_sources, [libarchive]]}
