unpack_sources = files(
  'decompress.c',
  'main.c',
  'place.c',
  'prepare_image.c',
  'restore.c',
  'streams.c',
  'tar.c',
)
host_programs += {'cloche-unpack': [unpack_sources, [libarchive]]}
